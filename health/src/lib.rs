//! Which backends exist, and which deserve traffic.
