"""The loops that ship. Each is built on the public names of `loopledger.engine` alone."""
