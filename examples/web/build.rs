//! Generates the gRPC service from a description in Rust, so that no `protoc` is needed.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let reserve = Method::builder()
        .name("reserve")
        .route_name("Reserve")
        .input_type("super::ReserveRequest")
        .output_type("super::ReserveReply")
        .codec_path("tonic_prost::ProstCodec")
        .build();
    let inventory = Service::builder()
        .package("shop")
        .name("Inventory")
        .method(reserve)
        .build();
    Builder::new().compile(&[inventory]);
    println!("cargo::rerun-if-changed=build.rs");
}
