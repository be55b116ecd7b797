"""The drawing of a graph's changed part."""

from xml.etree import ElementTree

from tests.support.reports import report, result
from trt_ci.render.graph_drawing import drawing
from trt_ci.render.page import render_page
from trt_ci.results import ExcerptNode, GraphChange, GraphExcerpt

MARKUP = '<script>"a" & b</script>'
EXCERPT = GraphExcerpt(
    nodes=[
        ExcerptNode(name="x", operator="input", state="same"),
        ExcerptNode(
            name="/net/encoder/layer.0/attention/output/stem",
            base_name="old_stem",
            operator="Conv",
            state="changed",
            before=["strides 2", "weight [64, 3, 7, 7]"],
            after=["strides 1", "weight [1024, 512, 7, 7]"],
        ),
        ExcerptNode(name="act", operator="Relu", state="removed"),
        ExcerptNode(name=MARKUP, operator="SkipSimplifiedLayerNormalization", state="added"),
        ExcerptNode(name="sum", operator="Add", state="same"),
    ],
    base_edges=[(0, 1), (1, 2), (2, 4), (0, 4)],
    head_edges=[(0, 1), (1, 3), (3, 4)],
    omitted=2,
)


def test_each_side_has_its_own_nodes_settings_and_edges_and_names_stay_text():
    figure = ElementTree.fromstring(drawing(EXCERPT))
    base, head = ([text.text for text in side.iter("text")] for side in figure.find("svg"))
    assert {"old_stem", "strides 2", "- Relu"} <= set(base) - set(head)
    assert {"strides 1", "[1024, 512, 7, 7]"} <= set(head) - set(base)
    assert [len(list(side.iter("path"))) // 2 for side in figure.find("svg")] == [4, 3]
    assert any(title.text.startswith(MARKUP) for title in figure.iter("title"))
    assert not list(figure.iter("script")) and "2 more nodes" in figure.findtext("figcaption")


def test_an_edge_through_omitted_nodes_is_dotted():
    figure = ElementTree.fromstring(drawing(EXCERPT.but(head_paths=[(0, 4)])))
    dotted = [len(side.findall(".//path[@stroke-dasharray='2 2']")) for side in figure.find("svg")]
    assert dotted == [0, 1] and "dotted edge" in figure.findtext("figcaption")


def test_on_a_phone_each_text_is_legible_and_inside_its_box(show):
    changes = [GraphChange(text="stem (Conv): strides 2 → 1", excerpt=EXCERPT)]
    changed = result("m/drift/graph", change="new", role="difference", graph_changes=changes)
    page = show(render_page(report(changed), title="A run"))
    page.set_viewport_size({"width": 390, "height": 740})
    svg = page.locator(".graph-excerpt svg")
    for node in svg.locator("g:has(> rect)").all():
        box = node.locator("rect").bounding_box()
        for text in (each.bounding_box() for each in node.locator("text").all()):
            assert box["x"] < text["x"] < text["x"] + text["width"] < box["x"] + box["width"]
    assert int(svg.get_attribute("font-size")) * svg.evaluate("e => e.getScreenCTM().a") >= 10
    assert svg.locator("rect").count() == 8
