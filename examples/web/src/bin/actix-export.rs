//! An actix-web handler that runs at most once at a time for each customer. With the `actix`
//! feature, a second request gets 409, and an outage 503.

use std::time::Duration;

use actix_web::{App, HttpServer, Responder, post, web};
use lock_runtime::distributed_lock;

#[post("/customers/{customer}/export")]
#[distributed_lock(key = "export:{customer}", wait = 0)]
async fn export(customer: web::Path<u32>) -> impl Responder {
    tokio::time::sleep(Duration::from_secs(1)).await;
    format!("Exported the data of customer {customer}.\n")
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    let (listener, shutdown) = lock_web_examples::start().await?;
    HttpServer::new(|| App::new().service(export))
        .shutdown_signal(shutdown)
        .listen(listener.into_std()?)?
        .run()
        .await?;
    Ok(())
}
