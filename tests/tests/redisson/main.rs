//! Shares locks with the real Redisson. These need Java, so `scripts/test-redisson.sh` runs them.

/// Makes each `async fn(Scene)` a test on one server and another on a cluster.
macro_rules! on_each_topology {
    ($($test:ident),* $(,)?) => {
        on_each_topology!(@on standalone STANDALONE $($test)*);
        on_each_topology!(@on cluster CLUSTER $($test)*);
    };
    (@on $module:ident $servers:ident $($test:ident)*) => {
        mod $module {
            $(
                #[tokio::test]
                async fn $test() {
                    let scene = crate::scene::Scene::new(&crate::scene::$servers, stringify!($test));
                    super::$test(scene.await).await;
                }
            )*
        }
    };
}

mod exclusion;
mod java;
mod leases;
mod read_write;
mod scene;
mod waiting;
