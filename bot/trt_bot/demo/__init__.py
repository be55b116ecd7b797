"""``trtbot demo``: the real bot and a real runner, with the stand-in in GitHub's place."""
