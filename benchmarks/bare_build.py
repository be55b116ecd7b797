"""The least that anyone could do by hand: parse MiniLM and build it once."""

import sys

import tensorrt_rtx as trt

logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
parsed = parser.parse_from_file(sys.argv[1])
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
for index in range(network.num_inputs):
    profile.set_shape(network.get_input(index).name, (1, 1), (4, 128), (8, 512))
config.add_optimization_profile(profile)
sys.exit(not parsed or builder.build_serialized_network(network, config) is None)
