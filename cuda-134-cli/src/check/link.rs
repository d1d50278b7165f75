//! Checks of transfers from one GPU to another, by one transport.

use cuda_134::{
    Device, DeviceSlice, Driver, Endpoint, EndpointBuilder, Peer, Pod, Stream, Sum, Transport,
};

use super::data::{Element, combine, compare, values};
use super::gpu::{LEN, require_domains, require_hopper};
use super::unified::require_concurrent_access;
use super::{Route, endpoint, ensure, stream};
use crate::{Result, node};

pub(super) struct Link {
    /// A stream of the GPU that issues transfers.
    pub(super) near: Stream,
    /// A stream of the GPU that owns the endpoints.
    pub(super) far: Stream,
    pub(super) transport: Transport,
}

impl Link {
    pub(super) fn new(driver: &Driver, route: Route) -> Result<Self> {
        let near = driver.device(route.from)?;
        require_hopper(&near)?;
        Ok(Self {
            near: stream(&near)?,
            far: stream(&driver.device(route.to)?)?,
            transport: route.transport(),
        })
    }

    /// Not shareable, so that a fault of IMEX shows only in the checks of IMEX.
    fn builder<T: Pod>(&self, len: usize) -> EndpointBuilder<T> {
        let builder = endpoint(self.far.device(), len);
        builder.transport(self.transport).shareable(false)
    }

    fn connect<T: Pod>(&self, builder: EndpointBuilder<T>) -> Result<(Endpoint<T>, Peer<T>)> {
        let endpoint = builder.build()?;
        let peer = endpoint.connect_with(self.near.device(), self.transport)?;
        Ok((endpoint, peer))
    }

    pub(super) fn endpoint<T: Pod>(&self, len: usize) -> Result<(Endpoint<T>, Peer<T>)> {
        self.connect(self.builder(len))
    }

    /// Waits for the transfers, and compares the endpoint as its owner reads it.
    pub(super) fn expect<T: Element>(&self, what: &str, at: &Endpoint<T>, all: &[T]) -> Result {
        self.near.synchronize()?;
        compare(what, &self.far.download(at.local())?, all)
    }

    /// Waits for the transfers, and compares the count of the endpoint's first signal.
    pub(super) fn expect_signals<T: Pod>(&self, at: &Endpoint<T>, count: u64) -> Result {
        self.near.synchronize()?;
        let found = self.far.signal_count(at.signal(0)?)?;
        ensure(found == count, || {
            format!("{count} signals counted as {found}")
        })
    }

    /// Call it before the owner waits for a signal. One GPU may run the wait first, and the sender
    /// only after it.
    pub(super) fn order_streams_of_one_gpu(&self) -> Result {
        if self.near.device() == self.far.device() {
            self.far.wait_for(&self.near)?;
        }
        Ok(())
    }

    /// Puts the first half of `memory`, which holds `words`, and gets that into the second half. It
    /// gives what `memory` should then hold.
    fn relay(&self, memory: DeviceSlice<'_, u32>, words: &[u32]) -> Result<Vec<u32>> {
        let sent = &words[..words.len() / 2];
        let (source, back) = memory.split_at(sent.len())?;
        let (endpoint, peer) = self.endpoint(sent.len())?;
        self.near.put(source, &peer)?;
        self.near.get(&peer, back)?;
        self.expect("a put", &endpoint, sent)?;
        Ok(sent.repeat(2))
    }

    /// Writes a new endpoint, and then reads other values back from it.
    fn round_trip(&self, builder: EndpointBuilder<u32>, by_engine: bool) -> Result {
        let (endpoint, peer) = self.connect(builder)?;
        let (sent, fetched) = (values(0, LEN), values(1, LEN));
        let buffer = self.near.upload(&sent)?;
        match by_engine {
            true => self.near.copy_to_peer(&buffer, &peer)?,
            false => self.near.put(&buffer, &peer)?,
        }
        self.expect("a put", &endpoint, &sent)?;
        self.far.upload_into(&fetched, endpoint.local())?;
        self.far.synchronize()?;
        match by_engine {
            true => self.near.copy_from_peer(&peer, &buffer)?,
            false => self.near.get(&peer, &buffer)?,
        }
        compare("a get", &self.near.download(&buffer)?, &fetched)?;
        peer.close()?;
        Ok(endpoint.close()?)
    }
}

/// Bytes that take many blocks and, on a GPU, several chunks in each.
pub(super) fn large(device: &Device) -> usize {
    match node::is_simulated(device) {
        true => 24 << 10,
        false => 8 << 20,
    }
}

pub(super) fn put_and_get(link: &Link) -> Result {
    link.round_trip(link.builder(LEN), false)
}

/// Whole buffers, and then a list of odd ranges between a put and a get, eagerly and from a graph.
pub(super) fn copy_engine(link: &Link) -> Result {
    link.round_trip(link.builder(LEN), true)?;

    let (near, (_endpoint, peer)) = (&link.near, link.endpoint::<u8>(64)?);
    let (mut expected, new) = (values::<u8>(0, 64), values::<u8>(1, 64));
    let (old, source) = (near.upload(&expected)?, near.upload(&new)?);
    let (back, mut copies) = (near.device().alloc::<u8>(64)?, Vec::new());
    for (from, to, len) in [(0, 3, 1), (6, 21, 40)] {
        copies.push((source.slice(from..from + len)?, peer.slice(to..to + len)?));
        expected[to..][..len].copy_from_slice(&new[from..][..len]);
    }
    let copy = |stream: &Stream| stream.copy_many_to_peers(&copies);
    let between = |what, copy: &dyn Fn() -> cuda_134::Result<()>| {
        near.put(&old, &peer)?;
        copy()?;
        near.get(&peer, &back)?;
        compare(what, &near.download(&back)?, &expected)
    };
    between("a list of copies", &|| copy(near))?;
    let graph = near.capture(copy)?;
    between("its replay", &|| near.replay(&graph))
}

/// Each end of a range in and out of a 16-byte block, with the bytes around it left alone.
pub(super) fn ranges(link: &Link) -> Result {
    let large = large(link.near.device());
    let (endpoint, peer) = link.endpoint::<u8>(large + 64)?;
    let data = values::<u8>(0, endpoint.len());
    let (source, back) = (link.near.upload(&data)?, link.near.upload(&data)?);
    let (mut far, mut near) = (vec![0; data.len()], data.clone());
    for (from, to, len) in [
        (0, 3, 1),
        (5, 21, 40),
        (2, 9, 4099),
        (16, 32, large),
        (7, 1, large + 5),
    ] {
        let what = |verb| format!("a {verb} of {len} bytes between offsets {from} and {to}");
        link.near
            .put(source.slice(from..from + len)?, peer.slice(to..to + len)?)?;
        far[to..][..len].copy_from_slice(&data[from..][..len]);
        link.expect(&what("put"), &endpoint, &far)?;

        link.near
            .get(peer.slice(from..from + len)?, back.slice(to..to + len)?)?;
        near[to..][..len].copy_from_slice(&far[from..][..len]);
        compare(&what("get"), &link.near.download(&back)?, &near)?;
    }
    Ok(())
}

/// Only the signal orders the owner's read after each transfer.
pub(super) fn signals(link: &Link) -> Result {
    // Whole blocks may be counted as they land, and the others never are.
    let lens = [LEN, LEN + 1, large(link.near.device()) / 4];
    let (endpoint, peer) = link.endpoint::<u32>(lens[2])?;
    let (mut expected, mut count) = (vec![0; lens[2]], 0);
    for (len, adds) in lens.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        count += 1;
        let data = values::<u32>(count as usize, len);
        let (source, target) = (link.near.upload(&data)?, peer.slice(..len)?);
        match adds {
            true => link
                .near
                .reduce_signal(Sum, &source, target, peer.signal(0)?)?,
            false => link.near.put_signal(&source, target, peer.signal(0)?)?,
        }
        for (word, new) in expected.iter_mut().zip(data) {
            *word = new.wrapping_add(if adds { *word } else { 0 });
        }
        link.order_streams_of_one_gpu()?;
        link.far.wait_signal(endpoint.signal(0)?, count)?;
        let found = link.far.download(endpoint.local());
        // The sender's error is the cause of the owner's.
        link.near.synchronize()?;
        compare(&format!("signal {count}"), &found?, &expected)?;
    }
    link.near.signal(peer.signal(0)?)?;
    link.expect_signals(&endpoint, count + 1)
}

/// Two halves that each have a body and a ragged end, and differ in alignment.
fn host_words(link: &Link) -> Vec<u32> {
    values(0, 2 * (large(link.near.device()) / 8 + 1))
}

pub(super) fn pinned(link: &Link) -> Result {
    let words = host_words(link);
    let mut memory = link.near.device().alloc_pinned(words.len())?;
    memory.write()?.copy_from_slice(&words);
    let expected = link.relay(memory.slice(..)?, &words)?;
    compare("a get", &memory.read()?, &expected)
}

/// The pages start on the host, so the transfers' own accesses have to fault them in.
pub(super) fn managed(link: &Link) -> Result {
    require_concurrent_access(link.near.device())?;
    let words = host_words(link);
    let mut memory = link.near.device().alloc_managed(words.len())?;
    memory.write()?.copy_from_slice(&words);
    let expected = link.relay(memory.slice(..)?, &words)?;
    compare("a get", &memory.read()?, &expected)
}

pub(super) fn batch(link: &Link) -> Result {
    let (endpoint, peer) = link.endpoint::<u32>(3 * LEN)?;
    let (mut far, data) = (values(0, 3 * LEN), values(1, LEN));
    link.far.upload_into(&far, endpoint.local())?;
    link.far.synchronize()?;
    let (source, back) = (link.near.upload(&data)?, link.near.device().alloc(LEN)?);
    let mut batch = link.near.device().batch();
    batch.put(&source, peer.slice(..LEN)?)?;
    batch.reduce(Sum, &source, peer.slice(LEN..2 * LEN)?)?;
    batch.get(peer.slice(2 * LEN..)?, &back)?;
    let wide = batch.build()?;
    // One block then takes the entries in turn.
    batch.set_max_multiprocessors(1)?;
    let narrow = batch.build_on(&link.near)?;
    far[..LEN].copy_from_slice(&data);
    for (run, batch) in [("the first run", &wide), ("the capped run", &narrow)] {
        link.near.run_signal(batch, peer.signal(0)?)?;
        let sums = combine(&far[LEN..], &data, u32::wrapping_add);
        far[LEN..2 * LEN].copy_from_slice(&sums);
        link.expect(run, &endpoint, &far)?;
        compare("its get", &link.near.download(&back)?, &far[2 * LEN..])?;
    }
    link.expect_signals(&endpoint, 2)
}

/// Each end replays a graph, with new data every time, and makes the same calls eagerly in between.
pub(super) fn graph(link: &Link) -> Result {
    let (endpoint, peer) = link.endpoint::<u32>(LEN)?;
    let source = link.near.device().alloc::<u32>(LEN)?;
    let received = link.far.device().alloc::<u32>(LEN)?;
    let send = |stream: &Stream| stream.put_signal(&source, &peer, peer.signal(0)?);
    let receive = |stream: &Stream| {
        stream.wait_next(endpoint.signal(0)?, 1)?;
        stream.copy(endpoint.local(), &received)
    };
    let (sending, receiving) = (link.near.capture(send)?, link.far.capture(receive)?);
    for (step, replayed) in [true, true, false, true].into_iter().enumerate() {
        let data = values::<u32>(step, LEN);
        link.near.upload_into(&data, &source)?;
        match replayed {
            true => link.near.replay(&sending)?,
            false => send(&link.near)?,
        }
        link.order_streams_of_one_gpu()?;
        match replayed {
            true => link.far.replay(&receiving)?,
            false => receive(&link.far)?,
        }
        let found = link.far.download(&received);
        // The sender's error is the cause of the owner's.
        link.near.synchronize()?;
        compare(&format!("step {step}"), &found?, &data)?;
    }
    Ok(())
}

pub(super) fn domains(link: &Link) -> Result {
    require_domains(link.near.device())?;
    let owners = link.far.device().capabilities().locality_domains();
    for domain in link.near.device().locality_domains()? {
        let local = Link {
            near: domain.context().stream()?,
            far: stream(link.far.device())?,
            transport: link.transport,
        };
        for owner in 0..owners {
            local.round_trip(link.builder(LEN).locality_domain(owner), false)?;
        }
    }
    Ok(())
}

pub(super) fn rebind(link: &Link) -> Result {
    let owner = link.far.device();
    let len = owner.endpoint_limits()?.alignment() / size_of::<u32>();
    let buffers = [
        owner.alloc_bindable::<u32>(len)?,
        owner.alloc_bindable(len)?,
    ];
    let (endpoint, peer) = link.connect(link.builder(len).memory(&buffers[0]))?;
    let put = |seed| {
        link.near.put(
            link.near.upload(&values::<u32>(seed, LEN))?,
            peer.slice(..LEN)?,
        )?;
        link.near.synchronize()
    };
    put(0)?;
    endpoint.rebind(0, &buffers[1])?;
    put(1)?;
    buffers.iter().enumerate().try_for_each(|(seed, buffer)| {
        let found = link.far.download(buffer.slice(..LEN)?)?;
        compare(
            &format!("a put to buffer {seed}"),
            &found,
            &values(seed, LEN),
        )
    })
}
