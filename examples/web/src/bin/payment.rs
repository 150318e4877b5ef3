//! A payment handler under `detach`. axum drops a handler when its client hangs up; between the
//! charge and its record, that would free the lock and let a retry charge the card again.
//!
//! Here the card network answers when you press Enter. Send a payment, interrupt `curl`, press
//! Enter, and send it again.

use std::{io, thread};

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::routing::post;
use lock_runtime::distributed_lock;
use lock_web_examples::{AppError, Database};
use tokio::sync::oneshot;

/// `on_lost = finish`, because a charge that has been made must be recorded, lock or no lock.
#[distributed_lock(key = "payment:{order}", wait = 1m, detach, on_lost = finish)]
async fn pay(
    State(database): State<Database>,
    Path(order): Path<u32>,
) -> Result<&'static str, AppError> {
    let is_paid = database.run(move |connection| {
        connection
            .prepare("SELECT 1 FROM payments WHERE id = ?1")?
            .exists([order])
    });
    if is_paid.await? {
        return Ok("Already paid.\n");
    }
    charge_card(order).await?;
    let record = database
        .run(move |connection| connection.execute("INSERT INTO payments VALUES (?1)", [order]));
    record.await?;
    println!("recorded order {order}");
    Ok("Paid.\n")
}

/// A real call would also send the order as an idempotency key: no lock survives a crash here.
async fn charge_card(order: u32) -> Result<()> {
    println!("charged order {order}; press Enter to let the card network answer");
    let (answer, answered) = oneshot::channel();
    thread::spawn(|| answer.send(io::stdin().read_line(&mut String::new())));
    answered.await??;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let database = Database::open("CREATE TABLE IF NOT EXISTS payments (id INTEGER PRIMARY KEY)")?;
    let app = Router::new().route("/orders/{order}/payment", post(pay));
    lock_web_examples::serve(app.with_state(database)).await
}
