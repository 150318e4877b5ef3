//! Runs each web example against a real Redis, and the attribute under each framework.

mod support;

mod flash_sale;
mod grpc;
mod payment;

mod actix;
mod axum;
