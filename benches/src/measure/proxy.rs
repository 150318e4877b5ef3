//! A proxy that adds a millisecond to every round trip.
//!
//! Only requests are held back. Every path from one client to another passes through a request,
//! so clients cannot tell this from half a millisecond each way, and it costs half the timers.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::{Mutex, mpsc};
use tokio_timerfd::Delay;

const DELAY: Duration = Duration::from_millis(1);
const BUFFER_BYTES: usize = 64 * 1024;

struct Parcel {
    due: Instant,
    bytes: Vec<u8>,
    to: Arc<Mutex<OwnedWriteHalf>>,
}

pub struct Proxy {
    runtime: Runtime,
    /// The delay is constant, so one queue is in order of due time for all connections.
    queue: mpsc::UnboundedSender<Parcel>,
}

impl Proxy {
    pub fn start() -> io::Result<Self> {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_io().build()?;
        let (queue, parcels) = mpsc::unbounded_channel();
        runtime.spawn(deliver(parcels));
        Ok(Self { runtime, queue })
    }

    /// Returns the address that leads to `server`.
    pub fn add(&self, server: SocketAddr) -> io::Result<SocketAddr> {
        let bind = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let listener = self.runtime.block_on(bind)?;
        let address = listener.local_addr()?;
        let queue = self.queue.clone();
        self.runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, queue.clone()));
            }
        });
        Ok(address)
    }
}

async fn relay(
    client: TcpStream,
    server: SocketAddr,
    queue: mpsc::UnboundedSender<Parcel>,
) -> anyhow::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut to_client) = client.into_split();
    let (mut replies, to_server) = server.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });

    let to_server = Arc::new(Mutex::new(to_server));
    let mut buffer = vec![0; BUFFER_BYTES];
    while let length @ 1.. = requests.read(&mut buffer).await? {
        queue.send(Parcel {
            due: Instant::now() + DELAY,
            bytes: buffer[..length].to_vec(),
            to: Arc::clone(&to_server),
        })?;
    }
    Ok(())
}

async fn deliver(mut parcels: mpsc::UnboundedReceiver<Parcel>) -> io::Result<()> {
    // tokio's own timers round up to a whole millisecond.
    let mut timer = Delay::new(Instant::now())?;
    while let Some(parcel) = parcels.recv().await {
        timer.reset(parcel.due);
        (&mut timer).await?;
        // If the server has hung up, the client learns of it through the other direction.
        let _ = parcel.to.lock().await.write_all(&parcel.bytes).await;
    }
    Ok(())
}
