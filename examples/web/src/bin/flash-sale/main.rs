//! A flash sale on axum and SQLite. Any number of copies can sell one stock: give them the same
//! `REDIS_URL` and `DATABASE`. With `STRIPES`, the stock is split over that many locks.

mod metrics;
mod stock;

use anyhow::anyhow;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use lock_runtime::{distributed_lock, segment};
use lock_web_examples::{AppError, setting};

use crate::stock::{Lot, Sale, Stock};

type Reply = Result<(StatusCode, &'static str), AppError>;

#[distributed_lock(key = "stock:{sku}", wait = 1m, guard = lock)]
async fn buy(State(stock): State<Stock>, Path((sku, buyer)): Path<(u32, u32)>) -> Reply {
    let lot = Lot { sku, stripe: 0 };
    reply(stock.sell(lot, buyer, lock.token()).await?)
}

/// Starts at the buyer's own stripe, and says "sold out" only when all are.
async fn buy_striped(State(stock): State<Stock>, Path((sku, buyer)): Path<(u32, u32)>) -> Reply {
    let stripes = (0..stock.stripes).cycle();
    let first =
        usize::try_from(segment(&buyer, stock.stripes.into())).map_err(anyhow::Error::from)?;
    for stripe in stripes.skip(first).take(stock.stripes.into()) {
        match buy_from(&stock, Lot { sku, stripe }, buyer).await? {
            Sale::SoldOut => {}
            sale => return reply(sale),
        }
    }
    reply(Sale::SoldOut)
}

#[distributed_lock(key = "stock:{lot.sku}:{lot.stripe}", wait = 1m, guard = lock)]
async fn buy_from(stock: &Stock, lot: Lot, buyer: u32) -> Result<Sale, AppError> {
    Ok(stock.sell(lot, buyer, lock.token()).await?)
}

fn reply(sale: Sale) -> Reply {
    match sale {
        Sale::Sold => Ok((StatusCode::CREATED, "It is yours.\n")),
        Sale::SoldOut => Ok((StatusCode::GONE, "Sold out.\n")),
        Sale::NoSuchProduct => Ok((StatusCode::NOT_FOUND, "No such product.\n")),
        Sale::Fenced => Err(anyhow!("refused a sale: a later holder has had the lock").into()),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let stock = Stock::open(setting("UNITS", "100")?, setting("STRIPES", "1")?).await?;
    let order = if stock.stripes == 1 {
        post(buy)
    } else {
        post(buy_striped)
    };
    let app = Router::new()
        .route("/products/{sku}/buyers/{buyer}", order)
        .with_state(stock)
        .route("/metrics", metrics::install()?);
    lock_web_examples::serve(app).await
}
