#![allow(unused)]

use lock_runtime::distributed_lock;

#[distributed_lock(key = "a")]
async fn nothing() {}

#[distributed_lock(key = "a")]
async fn never() -> ! { loop {} }

#[distributed_lock(key = "a")]
async fn option() -> Option<u8> { None }

#[distributed_lock(key = "a")]
fn foreign_error() -> Result<u8, std::io::Error> { Ok(1) }

#[distributed_lock(key = "a", done_for = 1h, wait = 0, on_error = drop)]
async fn done_without_a_value() {}

#[distributed_lock(key = "a", done_for = 1h, wait = 0, on_error = |_| None)]
async fn done_without_a_result() -> Option<u8> { None }

trait IntoResponse {}
trait Responder {}
impl IntoResponse for u8 {}
impl Responder for u8 {}

#[distributed_lock(key = "a")]
async fn axum_without_its_feature() -> impl IntoResponse { 1 }

#[distributed_lock(key = "a")]
async fn actix_without_its_feature() -> impl Responder { 1 }

fn main() {}
