use lock_tests::Server;
use lock_web_examples::shop::ReserveRequest;
use lock_web_examples::shop::inventory_client::InventoryClient;
use tonic::Code;

use crate::support::{Service, hold};

#[tokio::test]
async fn the_method_is_locked_by_a_field_of_its_request() {
    let redis = Server::start();
    let service = Service::start(env!("CARGO_BIN_EXE_tonic-inventory"), &redis, &[]);
    let url = format!("http://{}", service.address);
    let mut client = InventoryClient::connect(url).await.unwrap();
    let mut reserve = async |sku| {
        let reply = client.reserve(ReserveRequest { sku }).await;
        reply
            .map(|reply| reply.get_ref().token)
            .map_err(|status| status.code())
    };

    let held = hold(&redis, "stock:7").await;
    assert_eq!(reserve(7).await, Err(Code::Aborted));
    assert!(reserve(8).await.is_ok());
    let token = held.token();
    held.release().await.unwrap();
    assert!(reserve(7).await.unwrap() > token);
    redis.kill();
    assert_eq!(reserve(7).await, Err(Code::Unavailable));
}
