//! Finds the way from a GPU to an endpoint of this process.

use std::fmt::Display;
use std::sync::Arc;

use bytemuck::Pod;

use super::peer::Peer;
use super::{Connection, Owner};
use crate::device::{CliqueKind, Device, Membership, Uuid};
use crate::error::{Error, ErrorKind, Operation, Result};
use crate::fabric::endpoint::{Endpoint, EndpointState, wait_until_ready};
use crate::fabric::route::{Route, Transport};
use crate::fabric::support::require_fabric;

impl<T: Pod> Endpoint<T> {
    /// How streams of `device`, in this process, reach the endpoint. The connection keeps it alive.
    ///
    /// Its own GPU reaches it by pointer, and another over the fabric or, failing that, by mapping
    /// it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unreachable`], with the reason for each transport.
    pub fn connect(&self, device: &Device) -> Result<Peer<T>> {
        self.state.connect(device, None).map(Peer::new)
    }

    /// As [`connect`](Self::connect), by this transport or not at all.
    pub fn connect_with(&self, device: &Device, transport: Transport) -> Result<Peer<T>> {
        self.state.connect(device, Some(transport)).map(Peer::new)
    }
}

impl EndpointState {
    /// Connects `device` by `transport` or, with none, by the best transport that reaches.
    pub(crate) fn connect(
        self: &Arc<Self>,
        device: &Device,
        transport: Option<Transport>,
    ) -> Result<Connection> {
        self.device().check_driver(Operation::Connect, device)?;
        let own = device == self.device();
        let wanted = transport
            .or(own.then_some(Transport::Mapped))
            .or(self.forced);
        let (route, reason) = choose(
            device,
            wanted,
            || self.fabric_route(device),
            || self.mapped_route(device),
        )?;
        let reason = if own && transport.is_none() {
            "a GPU reaches its own memory by pointer".into()
        } else {
            reason
        };
        device.load_transfer_kernels()?;
        Ok(Connection {
            route,
            layout: match route.id() {
                Some(_) => self.fabric_layout(),
                None => self.layout,
            },
            counted: route.id().is_some()
                && self.counted
                && device.capabilities().counted_operations(),
            bound: self.region.fenced(),
            reason,
            is_hidden: false,
            is_packed: false,
            endpoint: Some(Arc::clone(self)),
            tracked: Arc::clone(&self.region.tracked),
            owner: Owner::Gpu(self.device().ordinal()),
            device: device.clone(),
        })
    }

    fn fabric_route(&self, device: &Device) -> Result<Route> {
        let owner = self.device();
        let id = self
            .id
            .clone()
            .map_err(|error| unreachable(device, error.to_string()))?;
        let clique = owner.membership(CliqueKind::UnicastEndpoint)?;
        check_fabric(device, owner.uuid(), clique)?;
        // With no cliques to ask, peer access is the best sign of a link.
        if clique == Membership::Unknown && device != owner && !device.can_map(owner)? {
            return Err(unreachable(device, format!("it has no link to {owner}")));
        }
        // NVIDIA's tests make the issuer's context before the query that allows an id's use. Here
        // the endpoint may have come first, so the driver is asked again, in that context.
        if device != owner {
            wait_until_ready(&device.state()?.primary, id, self.deadline)?;
        }
        let start = self.place.map_or(0, |place| place.start);
        Ok(Route::Unicast { id, start })
    }

    fn mapped_route(&self, device: &Device) -> Result<Route> {
        let (owner, address) = (self.device(), self.region.address);
        if device != owner && self.forced == Some(Transport::Fabric) {
            return Err(unreachable(device, "it was built for the fabric alone"));
        }
        let atomics = check_mapped(device, owner)?;
        if device != owner {
            self.map_for(device)?;
        }
        Ok(Route::Pointer { address, atomics })
    }
}

/// Takes the `wanted` transport or, with none, the first that reaches. It also gives the reason.
pub(super) fn choose<R>(
    device: &Device,
    wanted: Option<Transport>,
    fabric: impl FnOnce() -> Result<R>,
    mapped: impl FnOnce() -> Result<R>,
) -> Result<(R, Arc<str>)> {
    const ASKED: &str = "it was asked for";
    let no_fabric = match wanted {
        Some(Transport::Fabric) => return Ok((fabric()?, ASKED.into())),
        Some(Transport::Mapped) => return Ok((mapped()?, ASKED.into())),
        None => match fabric() {
            Ok(route) => return Ok((route, "both GPUs have logical endpoints, and a link".into())),
            Err(error) => error,
        },
    };
    fall_back(device, no_fabric, mapped)
}

/// Takes the mapped transport if `error`, of the fabric, allows that. It also gives the reason.
pub(super) fn fall_back<R>(
    device: &Device,
    error: Error,
    mapped: impl FnOnce() -> Result<R>,
) -> Result<(R, Arc<str>)> {
    let no_fabric = match error.kind() {
        // Without IMEX, which has a kind of its own, no handle of the ticket can be imported.
        ErrorKind::Driver { code, .. } if code.is_refusal() => error.to_string(),
        _ => why_unreachable(error)?,
    };
    match mapped() {
        Ok(route) => Ok((route, no_fabric.into())),
        Err(error) => Err(unreachable(
            device,
            format!("{no_fabric}; and {}", why_unreachable(error)?),
        )),
    }
}

/// Checks that `device` can map the memory of `owner`, and gives whether its atomics work there.
pub(super) fn check_mapped(device: &Device, owner: &Device) -> Result<bool> {
    if device == owner {
        Ok(true)
    } else if device.can_map(owner)? {
        device.has_atomics_to(owner)
    } else {
        Err(unreachable(
            device,
            format!("it cannot map the memory of {owner}"),
        ))
    }
}

/// Checks that `device` may aim fabric operations at an endpoint of the GPU `owner`, in `clique`.
pub(super) fn check_fabric(device: &Device, owner: Uuid, clique: Membership) -> Result<()> {
    require_fabric(device).map_err(|error| unreachable(device, error.to_string()))?;
    if device.uuid() == owner && !device.capabilities().owner_access() {
        return Err(unreachable(
            device,
            "it owns the endpoint, and cannot aim fabric operations at itself",
        ));
    }
    let own = device.membership(CliqueKind::UnicastEndpoint)?;
    if own.is_apart_from(clique) {
        return Err(unreachable(
            device,
            format!("it is in {own} and the owner is in {clique}, so they share no NVLink domain"),
        ));
    }
    Ok(())
}

/// The error for a transport by which `device` cannot reach an endpoint.
pub(crate) fn unreachable(device: &Device, reason: impl Into<String>) -> Error {
    let (device, reason) = (device.ordinal(), reason.into());
    ErrorKind::Unreachable { device, reason }.into()
}

/// Says that `peer`, a GPU, is hidden from `process`, and what to change.
pub(crate) fn not_visible(peer: impl Display, process: impl Display) -> String {
    format!(
        "{peer} is not visible to {process}, and there is no IMEX channel to reach it by; let every \
         process see all the GPUs of its node (CUDA_VISIBLE_DEVICES, Slurm's --gpus-per-node in place \
         of --gpus-per-task, the container's devices) and choose one by the local rank, or set up \
         IMEX, which ranks on several nodes always need"
    )
}

/// The reason why a transport does not reach. Any other error is passed on.
fn why_unreachable(error: Error) -> Result<String> {
    match error.kind() {
        ErrorKind::Unreachable { reason, .. } => Ok(reason.clone()),
        _ => Err(error),
    }
}
