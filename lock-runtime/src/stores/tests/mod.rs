//! Tests of the stores through the contract alone, with no engine above them.

mod backend;
mod comparison;
mod database;
mod laws;
mod plain_release;
mod redis;
mod scene;
