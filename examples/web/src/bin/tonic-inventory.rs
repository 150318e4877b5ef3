//! A gRPC method under a lock. Neither `Status` nor `LockError` is ours, so there can be no `From`
//! between them: `on_error` converts instead.

use lock_runtime::{LockError, distributed_lock};
use lock_web_examples::shop::inventory_server::{Inventory, InventoryServer};
use lock_web_examples::shop::{ReserveReply, ReserveRequest};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

struct Warehouse;

#[tonic::async_trait]
impl Inventory for Warehouse {
    #[distributed_lock(
        key = "stock:{request.get_ref().sku}",
        wait = 500ms,
        guard = lock,
        on_error = |error| Err(status(&error)),
    )]
    async fn reserve(
        &self,
        request: Request<ReserveRequest>,
    ) -> Result<Response<ReserveReply>, Status> {
        let token = lock.token();
        Ok(Response::new(ReserveReply { token }))
    }
}

/// The error's own text names keys and servers, so it stays on this side.
fn status(error: &LockError) -> Status {
    eprintln!("{error}");
    match error {
        LockError::Busy { .. } => Status::aborted("another call is reserving this; try again"),
        LockError::Unavailable { .. } => Status::unavailable("try again later"),
        _ => Status::internal("the reservation may not have been made"),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (listener, shutdown) = lock_web_examples::start().await?;
    let service = InventoryServer::new(Warehouse);
    Server::builder()
        .serve_with_incoming_shutdown(service, TcpIncoming::from(listener), shutdown)
        .await?;
    Ok(())
}
