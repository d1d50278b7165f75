//! Disaggregated inference under tokio: a prefill GPU sends each request's KV cache to a decode GPU.
//!
//! Both caches are paged, and a request has whichever pages were free on each side. One
//! `put_indexed` moves them in all layers and raises one signal, which the decode side awaits. Eight
//! requests are under way at once, and after the set-up no call blocks a thread. With one GPU, both
//! sides are on it.
//!
//! One request is cancelled. That ends the decode side's wait and not the transfer, so its pages go
//! back to the pool only when its signal has come.
//!
//! `cargo run --release --example kv_transfer`

mod common;

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use common::{Result, check};
use cuda_134::layout::Pages;
use cuda_134::{DeviceBuffer, Driver, Endpoint, Peer, Pinned, Stream};

const LAYERS: usize = 4;
/// Elements in one page of one layer.
const PAGE: usize = 1024;
/// The most pages that a request has in each layer.
const LONGEST: usize = 6;
/// Pages in each layer of the two caches.
const PREFILL_PAGES: usize = 50;
const DECODE_PAGES: usize = 64;

/// A lane serves one request at a time. It has a signal, and a stream on each side.
const LANES: usize = 8;
const REQUESTS: usize = 32;
const CANCELLED: usize = 11;

fn main() -> ExitCode {
    common::run(example)
}

fn example(driver: &Driver) -> Result {
    let (a, b) = (driver.device(0)?, driver.device(1 % driver.device_count())?);
    let sent = Arc::new(Cache::new(
        a.alloc(LAYERS * PREFILL_PAGES * PAGE)?,
        PREFILL_PAGES,
    ));
    let endpoint = Endpoint::builder(&b, LAYERS * DECODE_PAGES * PAGE).signals(LANES as u32);
    let received = Arc::new(Cache::new(endpoint.build()?, DECODE_PAGES));

    let mut lanes = Vec::new();
    for signal in 0..LANES as u32 {
        let prefill = Prefill {
            cache: Arc::clone(&sent),
            peer: received.memory.connect(&a)?,
            signal,
            stream: a.stream()?,
            lists: a.alloc_pinned(2 * LONGEST)?,
            computed: a.alloc_pinned(LAYERS * LONGEST * PAGE)?,
        };
        let decode = Decode {
            cache: Arc::clone(&received),
            own: received.memory.connect(&b)?,
            signal,
            arrivals: 0,
            stream: b.stream()?,
            lists: b.alloc_pinned(2 * LONGEST)?,
            gathered: b.alloc_pinned(LAYERS * LONGEST * PAGE)?,
        };
        lanes.push((prefill, decode));
    }
    let transport = lanes[0].0.peer.transport();

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).build()?;
    let tasks: Vec<_> = (lanes.into_iter().enumerate())
        .map(|(lane, (prefill, decode))| runtime.spawn(serve(lane, prefill, decode)))
        .collect();
    let mut checked = 0;
    for task in tasks {
        // A lane's buffers are freed here, off the runtime: a free may wait for the GPU.
        let (count, _prefill, _decode) = runtime.block_on(task)??;
        checked += count;
    }

    check("the requests that were decoded", &[checked], |_| {
        REQUESTS - 1
    })?;
    println!(
        "ok: {checked} requests match the CPU and one was cancelled, over the {transport} transport"
    );
    Ok(())
}

/// Serves one lane's requests, and gives how many were decoded.
async fn serve(
    lane: usize,
    mut prefill: Prefill,
    mut decode: Decode,
) -> Result<(usize, Prefill, Decode)> {
    let mut decoded = 0;
    for request in (lane..REQUESTS).step_by(LANES) {
        let to = decode.cache.take(pages_of(request))?;
        decode.arrivals += 1;
        let arrival = tokio::spawn(decode.arrival()?);
        if request == CANCELLED {
            arrival.abort();
        }
        // The prefill side knows of no cancellation, as if it were another server.
        let sending = tokio::spawn(prefill.send(request, to.clone()));

        let arrival = arrival.await;
        prefill = match arrival {
            Ok(Ok(_)) => {
                decode.check(request, &to).await?;
                decoded += 1;
                sending.await??
            }
            Err(error) if error.is_cancelled() => {
                decode.arrival()?.await?;
                sending.await??
            }
            // A failed sender knows why its signal has not come.
            Ok(Err(error)) => return sending.await?.and(Err(error.into())),
            Err(error) => return Err(error.into()),
        };
        decode.cache.give_back(to);
    }
    Ok((decoded, prefill, decode))
}

/// A paged cache: all the pages of layer 0, then those of layer 1, and so on.
struct Cache<M> {
    memory: M,
    free: Mutex<Vec<u32>>,
}

impl<M> Cache<M> {
    fn new(memory: M, pages: usize) -> Self {
        // Out of order, as after a long run.
        let free = (0..pages).map(|page| (page * 7 % pages) as u32).collect();
        Self {
            memory,
            free: Mutex::new(free),
        }
    }

    fn take(&self, count: usize) -> Result<Vec<u32>> {
        let mut free = self.free.lock().unwrap();
        let left = free.len().checked_sub(count).ok_or("the cache is full")?;
        Ok(free.split_off(left))
    }

    fn give_back(&self, pages: Vec<u32>) {
        self.free.lock().unwrap().extend(pages);
    }
}

/// One lane's part of the prefill side.
struct Prefill {
    cache: Arc<Cache<DeviceBuffer<u32>>>,
    peer: Peer<u32>,
    signal: u32,
    stream: Stream,
    /// The GPU reads the lists where the CPU writes them, so they need no upload.
    lists: Pinned<u32>,
    computed: Pinned<u32>,
}

impl Prefill {
    /// Fills some pages for `request`, and sends them to the pages `to` of the decode side.
    async fn send(mut self, request: usize, to: Vec<u32>) -> Result<Self> {
        let (count, stride) = (to.len(), PREFILL_PAGES * PAGE);
        let from = self.cache.take(count)?;
        // Neither `write` waits: the lane's last request has finished.
        self.lists.write()?[..2 * count].copy_from_slice(&[&from[..], &to].concat());
        for (at, value) in self.computed.write()?.iter_mut().enumerate() {
            *value = key_or_value(request, at);
        }
        // These copies stand for the model.
        for layer in 0..LAYERS {
            for (position, &page) in from.iter().enumerate() {
                let computed = self.computed.slice((layer * count + position) * PAGE..)?;
                let cached = self
                    .cache
                    .memory
                    .slice(layer * stride + page as usize * PAGE..)?;
                self.stream
                    .copy(computed.slice(..PAGE)?, cached.slice(..PAGE)?)?;
            }
        }

        let lists = self.lists.slice(..2 * count)?.split_at(count)?;
        let pages = Pages::new(PAGE).layers(LAYERS, stride, DECODE_PAGES * PAGE);
        let (cache, signal) = (&self.cache.memory, Some(self.peer.signal(self.signal)?));
        (self.stream).put_indexed(cache, lists.0, &self.peer, lists.1, pages, signal)?;
        self.stream.finished()?.await?;
        self.cache.give_back(from);
        Ok(self)
    }
}

/// One lane's part of the decode side.
struct Decode {
    cache: Arc<Cache<Endpoint<u32>>>,
    own: Peer<u32>,
    signal: u32,
    /// How many requests the lane has been given, and so how often its signal is to be raised.
    arrivals: u64,
    stream: Stream,
    lists: Pinned<u32>,
    gathered: Pinned<u32>,
}

impl Decode {
    /// Completes when the lane's latest request is in the cache.
    fn arrival(&self) -> Result<cuda_134::future::Reached> {
        Ok(self
            .cache
            .memory
            .signal(self.signal)?
            .reached(self.arrivals))
    }

    /// Gathers the pages `from` of every layer, and compares them with the CPU's.
    async fn check(&mut self, request: usize, from: &[u32]) -> Result {
        let count = from.len();
        let in_order = Vec::from_iter(0..count as u32);
        self.lists.write()?[..2 * count].copy_from_slice(&[from, &in_order].concat());
        let lists = self.lists.slice(..2 * count)?.split_at(count)?;
        let pages = Pages::new(PAGE).layers(LAYERS, DECODE_PAGES * PAGE, count * PAGE);
        (self.stream).get_indexed(&self.own, lists.0, &self.gathered, lists.1, pages, None)?;
        self.stream.finished()?.await?;

        let found = &self.gathered.read()?[..LAYERS * count * PAGE];
        check(&format!("request {request}"), found, |at| {
            key_or_value(request, at)
        })
    }
}

fn pages_of(request: usize) -> usize {
    1 + request * 5 % LONGEST
}

/// Element `at` of a request's cache, with its pages in order and layer after layer.
fn key_or_value(request: usize, at: usize) -> u32 {
    ((request << 20 | at) as u32).wrapping_mul(0x9e37_79b9)
}
