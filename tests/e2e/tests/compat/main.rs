//! Holds the built binary to the interfaces of every release. See `fixtures/README.md`.

mod command_line;
mod connections;
mod control;
mod exposition;
mod fixture;
mod handover_accepted;
mod handover_sent;
mod monitoring;
mod placeholders;
mod released_binary;
mod site;
mod state_file;
