//! Runs the real judge against simulated servers and links on virtual time.
