"""navix has its own interface, and a wrapper for gymnax's."""

import navix
from navix.environments.wrappers import ToGymnax


def navix_env(name):
    return ToGymnax(navix.make(name))
