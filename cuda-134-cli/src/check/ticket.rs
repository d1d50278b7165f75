//! The steps of sharing an endpoint between two processes.

use cuda_134::{Device, Endpoint, Peer, Ticket, Transport};

use super::data::{compare, values};
use super::gpu::LEN;
use super::{PATIENCE, endpoint, stream};
use crate::{Error, Result};

/// Without `fabric` no logical endpoint is made, so IMEX is tried alone.
pub(crate) fn shareable(device: &Device, fabric: bool) -> Result<Endpoint<u32>> {
    let builder = endpoint(device, LEN).shareable(true);
    Ok(match fabric {
        true => builder.build()?,
        false => builder.transport(Transport::Mapped).build()?,
    })
}

pub(super) fn export(device: &Device) -> Result {
    let endpoint = shareable(device, false)?;
    endpoint.ticket()?;
    Ok(endpoint.close()?)
}

/// # Safety
///
/// The exporter keeps the endpoint until this returns.
pub(crate) unsafe fn import(device: &Device, ticket: &[u8]) -> Result {
    let importer = Peer::<u32>::importer(device).deadline(PATIENCE);
    // SAFETY: the caller vouches for the endpoint, and the work is waited for here.
    let peer = unsafe { importer.import(&Ticket::from_bytes(ticket)?) }?;
    let stream = stream(device)?;
    stream.put(stream.upload(&values::<u32>(0, LEN))?, &peer)?;
    stream.synchronize()?;
    Ok(peer.close()?)
}

pub(crate) fn verify(exported: Option<Endpoint<u32>>) -> Result {
    let endpoint = exported.ok_or_else(|| Error::Usage("nothing was exported".to_owned()))?;
    let found = stream(endpoint.device())?.download(endpoint.local())?;
    compare("the other process's put", &found, &values(0, LEN))?;
    Ok(endpoint.close()?)
}
