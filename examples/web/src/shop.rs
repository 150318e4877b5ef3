//! The messages of the gRPC example, and the service that `build.rs` generates for them.

#![expect(clippy::pedantic, reason = "most of this module is generated")]

#[derive(Clone, PartialEq, prost::Message)]
pub struct ReserveRequest {
    #[prost(uint64, tag = "1")]
    pub sku: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ReserveReply {
    /// The fencing token under which the reservation was made.
    #[prost(int64, tag = "1")]
    pub token: i64,
}

include!(concat!(env!("OUT_DIR"), "/shop.Inventory.rs"));
