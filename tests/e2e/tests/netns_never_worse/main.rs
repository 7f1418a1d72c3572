//! A node with hawser is never worse off than the same node with only the built-in balancer.

mod stand_in;
