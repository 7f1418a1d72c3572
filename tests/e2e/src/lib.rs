//! Scripted servers and clients for tests of the built binary.
