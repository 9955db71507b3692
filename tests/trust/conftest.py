from tests.trust.fixtures import *  # noqa: F403
