//! The options of a window, and the collective that makes one.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::connect::{Offer, RankEndpoint};
use super::descriptors::DescriptorExchange;
use super::message::{Collective, Step};
use super::session::WindowResources;
use super::window::Window;
use super::{Team, TeamState};
use crate::driver::{SharedAny, lock};
use crate::error::{ErrorKind, Result};
use crate::fabric::{
    Bindable, BindableMemory, Connection, DEFAULT_SIGNALS, Endpoint, EndpointBuilder, PeerView,
    Transport,
};
use crate::memory::Local;

/// The options of a window, from [`Team::window_builder`].
#[must_use]
pub struct WindowBuilder<T: Pod> {
    pub(super) team: Arc<TeamState>,
    pub(super) len: usize,
    pub(super) uneven: bool,
    pub(super) signals: u32,
    /// Whether the caller has asked for signals, and so relies on them.
    needs_signals: bool,
    transport: Option<Transport>,
    domain: Option<usize>,
    pub(super) counted: Option<bool>,
    pub(super) memory: Vec<BindableMemory>,
    _element: PhantomData<fn(T) -> T>,
}

impl Team {
    /// Makes `len` zeroed elements on every rank, and connects each rank to all. It is a collective
    /// of two rounds, whatever the team's size.
    pub fn window<T: Pod>(&self, len: usize) -> Result<Window<T>> {
        self.window_builder(len).build()
    }

    /// As [`window`](Self::window) or [`multicast`](Self::multicast), with options.
    pub fn window_builder<T: Pod>(&self, len: usize) -> WindowBuilder<T> {
        WindowBuilder::new(&self.state, len)
    }
}

impl<T: Pod> WindowBuilder<T> {
    pub(super) fn new(team: &Arc<TeamState>, len: usize) -> Self {
        Self {
            team: Arc::clone(team),
            len,
            uneven: false,
            signals: DEFAULT_SIGNALS,
            needs_signals: false,
            transport: None,
            domain: None,
            counted: None,
            memory: Vec::new(),
            _element: PhantomData,
        }
    }

    /// Whether each rank gives a length of its own, 0 included. All ranks must agree on this, and a
    /// multicast window cannot have it.
    ///
    /// [`Window::peer`] then has that rank's length, as does `peer(rank).size()` in a kernel.
    ///
    /// ```
    /// # use cuda_134::{Driver, Team, Threads, sim::Machine};
    /// # let device = Driver::simulated(&Machine::gb200())?.device(0)?;
    /// # let team = Team::new(&device, Threads::group(1).remove(0))?;
    /// let rows = team.window_builder::<f32>(100 + team.rank()).uneven(true).build()?;
    /// assert_eq!(rows.peer(team.size() - 1)?.len(), 99 + team.size());
    /// # Ok::<(), cuda_134::Error>(())
    /// ```
    pub fn uneven(mut self, uneven: bool) -> Self {
        self.uneven = uneven;
        self
    }

    /// How many signals each rank has, which all must agree on. The default is 64.
    ///
    /// A team with no IMEX channel cannot signal a GPU that is hidden from a rank's process. To ask it
    /// for signals here is [`ErrorKind::Unsupported`] on every rank, when the window is built.
    pub fn signals(mut self, count: u32) -> Self {
        (self.signals, self.needs_signals) = (count, count != 0);
        self
    }

    /// Makes other GPUs reach this rank by this transport, or fail. It does not apply to multicast.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Places this rank's memory in a locality domain. It does not apply to multicast.
    pub fn locality_domain(mut self, index: usize) -> Self {
        self.domain = Some(index);
        self
    }

    /// As [`EndpointBuilder::counted_operations`](crate::EndpointBuilder::counted_operations), for
    /// this rank's memory. A multicast window has them only if no rank has them off.
    pub fn counted_operations(mut self, counted: bool) -> Self {
        self.counted = Some(counted);
        self
    }

    /// As [`EndpointBuilder::memory`](crate::EndpointBuilder::memory), for this rank's elements, which
    /// keep their contents. Other processes reach such memory over the fabric alone, and a multicast
    /// window cannot have it.
    pub fn memory(mut self, memory: &Bindable<T>) -> Self {
        self.memory.push(memory.memory.clone());
        self
    }

    /// Makes it, as [`Team::window`] does.
    pub fn build(self) -> Result<Window<T>> {
        self.build_with(|_| Ok(()))
    }

    pub(super) fn collective(&self, step: Step) -> Collective {
        let (step, len) = match (self.uneven, step) {
            (false, _) => (step, self.len),
            (true, Step::Multicast) => (step, 0),
            (true, _) => (Step::UnevenWindow, 0),
        };
        Collective {
            step,
            element_size: size_of::<T>(),
            len,
            signals: self.signals,
        }
    }

    /// `prepare` is part of the collective, so its failure too reaches every rank.
    pub(super) fn build_with(
        self,
        prepare: impl FnOnce(&[Connection]) -> Result<()>,
    ) -> Result<Window<T>> {
        let team = &self.team;
        let mut session = lock(&team.session);
        let (key, spans_processes) = (session.next()?, session.spans_processes);

        let fabric_handles = spans_processes.then(|| session.fabric_handles.clone());
        let own = self.create(fabric_handles, session.ids_were_scarce);
        let registry = team.device.driver().registry();
        let _listing = own.as_ref().map(|own| {
            registry.list(
                &team.key(key, team.rank),
                &(Arc::clone(&own.endpoint.state) as SharedAny),
            )
        });
        let mut exchange = None;
        let ticket = own.as_ref().map_err(Clone::clone).and_then(|own| {
            let owner = &own.endpoint.state;
            let mut offer = Offer::start(own.is_short_of_ids, owner.place);
            if !spans_processes {
                return Ok(offer);
            }
            offer.extend(owner.ticket()?.to_bytes());
            if session.fabric_handles.is_err() {
                let opened = DescriptorExchange::open(owner, team.one_network)?
                    .map_err(|error| own.no_descriptor(&error))?;
                offer.extend(exchange.insert(opened).address());
            } else if let Err(error) = &owner.id {
                offer.extend(error.to_string().bytes());
            }
            Ok(offer)
        });
        let tickets = match session.round(self.collective(Step::Window), ticket) {
            Ok(tickets) => tickets,
            Err(error) => {
                session.abandon(own);
                return Err(error);
            }
        };
        let own = own?;
        let offers: Vec<_> = tickets.iter().map(|bytes| Offer::read(bytes)).collect();
        session.ids_were_scarce = offers.iter().any(|offer| offer.is_short_of_ids);

        let window = team
            .connect(key, &own, &offers, exchange)
            .and_then(|links| {
                prepare(&links)?;
                let views: Vec<_> = links.iter().map(PeerView::whole).collect();
                let table = team.device.stream()?.upload(&views)?;
                let resources = links
                    .iter()
                    .map(Connection::tracked)
                    .chain([&table.as_slice().region.tracked])
                    .cloned()
                    .collect();
                Ok((links, table, resources))
            });
        let retained = window
            .as_ref()
            .map(|(links, ..)| resources_of(&own.endpoint, links))
            .map_err(Clone::clone);
        // The endpoint outlives this round even after a failure here, since peers are importing it.
        if let Err(error) =
            session.last_round(self.collective(Step::WindowConnected), key, retained)
        {
            session.abandon(own);
            return Err(error);
        }
        let (links, table, resources) = window?;
        Ok(Window {
            endpoint: own.endpoint,
            links,
            table,
            resources,
            key,
            team: Arc::clone(team),
        })
    }

    /// `fabric_handles` is None for a team of one process.
    ///
    /// A window has ids of its own while they are plentiful, and is packed after that. It is the
    /// importer that needs the ids, so every rank packs if any was short at the last window.
    fn create(
        &self,
        fabric_handles: Option<Result<()>>,
        ids_were_scarce: bool,
    ) -> Result<RankEndpoint<T>> {
        let TeamState {
            device,
            rank,
            deadline,
            members,
            packs,
            signals,
            ..
        } = &*self.team;
        if self.needs_signals {
            signals.clone()?;
        }
        let mut builder = Endpoint::builder(device, self.len)
            .signals(self.signals)
            .deadline(*deadline);
        let spans_processes = fabric_handles.is_some();
        let needs_fabric = self.transport == Some(Transport::Fabric) || self.counted == Some(true);
        if let (Some(fabric_handles), false) = (&fabric_handles, self.memory.is_empty()) {
            let reason = match fabric_handles {
                Err(error) => Some(error.to_string()),
                Ok(()) if !device.capabilities().fabric() => Some(format!("{device} lacks that")),
                Ok(()) => None,
            };
            if let Some(reason) = reason {
                let problem = format!(
                    "other processes reach the caller's memory over the fabric alone ({reason}); \
                     let the window allocate, and `lease` its memory"
                );
                return Err(ErrorKind::Binding { problem }.into());
            }
        }
        builder = self
            .memory
            .iter()
            .fold(builder, EndpointBuilder::untyped_memory);
        builder = match fabric_handles {
            None => builder.shareable(false),
            Some(Err(error)) if needs_fabric => return Err(error),
            Some(fabric_handles) => builder.for_processes(fabric_handles),
        };
        if let Some(counted) = self.counted {
            builder = builder.counted_operations(counted);
        }
        if let Some(transport) = self.transport {
            builder = builder.transport(transport);
        }
        if let Some(domain) = self.domain {
            builder = builder.locality_domain(domain);
        }
        let fabric = device.capabilities().fabric() && self.transport != Some(Transport::Mapped);
        let ranks = members.len() as u32;
        let is_short_of_ids = fabric && device.is_short_of_ids(self.team.plenty_of_ids())?;
        let packed = is_short_of_ids || ids_were_scarce;
        if packed {
            builder = builder.packed(packs);
        }
        let ids = match (spans_processes && fabric && !packed).then(|| device.reserve_ids(ranks)) {
            // The endpoint then fails, or falls back, for the same reason.
            Some(Err(error)) if error.is_refusal() => None,
            ids => ids.transpose()?,
        };
        if let Some(ids) = &ids {
            builder = builder.id(ids, *rank as u32);
        }
        Ok(RankEndpoint {
            endpoint: builder.build()?,
            ids,
            is_short_of_ids,
        })
    }
}

impl TeamState {
    /// How many ids must be free for a window to take its own. That leaves some for the team's packs,
    /// for multicast windows and other endpoints, and for another team with packs of its own.
    fn plenty_of_ids(&self) -> u32 {
        let ranks = self.members.len() as u32;
        let here = (self.members.iter()).filter(|member| member.in_process.is_some());
        // Each rank here imports for itself, and all of them may find the same ids free.
        let importers = match here.count() as u32 {
            here if here == ranks => 1,
            here => here,
        };
        (2 * importers + 2).saturating_mul(ranks).saturating_add(16)
    }
}

fn resources_of<T: Pod>(endpoint: &Endpoint<T>, links: &[Connection]) -> WindowResources {
    let (imports, in_process) = links
        .iter()
        .partition::<Vec<_>, _>(|link| link.endpoint.is_none());
    let tracked = |links: Vec<&Connection>| {
        links
            .into_iter()
            .map(Connection::tracked)
            .cloned()
            .collect()
    };
    WindowResources {
        bindings: Box::new(Arc::clone(&endpoint.state)),
        imports: tracked(imports),
        in_process: tracked(in_process),
    }
}

impl<T: Pod> fmt::Debug for WindowBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowBuilder")
            .field("len", &self.len)
            .field("uneven", &self.uneven)
            .field("signals", &self.signals)
            .field("transport", &self.transport)
            .field("domain", &self.domain)
            .field("counted_operations", &self.counted)
            .finish_non_exhaustive()
    }
}
