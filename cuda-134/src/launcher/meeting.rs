//! How the ranks of a launcher's job find rank 0: by a file, or at an address that they were given.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::{fs, io};

use super::deadline::Deadline;
use super::id::UniqueId;
use super::job::{Job, Venue};
use super::link::{Key, Met, digest};
use super::listener::{Listener, any_address_like};
use super::member::{self, Invitation};
use super::{boot_id, explain, file, root};

/// Blocks until all ranks have come.
pub(super) fn meet(job: &Job) -> io::Result<Met> {
    let by = Deadline::after(job.deadline);
    match &job.venue {
        Venue::Alone => root::start(Vec::new(), &Key::new(&[]), by),
        Venue::Folder(folder) => by_file(job, folder, by),
        Venue::Address { address, secret } => at_address(job, address, secret, by),
    }
}

fn by_file(job: &Job, folder: &Path, by: Deadline) -> io::Result<Met> {
    let path = folder.join(file_name(job));
    if job.place.rank != 0 {
        let look_up = || Ok(file::read(&path)?.invitation(&job.identity));
        return member::join(look_up, job.place, by);
    }

    let listen = || match job.is_on_one_node {
        true => Listener::on_loopback(),
        false => Listener::on_network(job.interface.as_deref()),
    };
    let mut listener = listen()?;
    if Some(listener.port) == job.launchers_port {
        // The first is still open, so the second gets another port.
        listener = listen()?;
    }
    let id = UniqueId::new(&listener)?;
    let published = file::publish(&path, &id, |earlier| {
        // The system may have given this rank the port of the earlier one, which is then dead.
        let earlier = earlier.invitation(&job.identity);
        if earlier.addresses == id.invitation(&job.identity).addresses {
            return Ok(());
        }
        member::report_duplicate(&earlier, job.place, by)
    })?;
    let secret = id.invitation(&job.identity).secret;
    let links = root::admit(listener, &secret, job.place.size, job.size_variable, by)?;
    // Before any rank can go on, and look for the file of a second meeting.
    drop(published);
    root::start(links, &secret, by)
}

/// The job's label and a digest of its identity. Jobs on one node often have the same identity, as
/// under torchrun's defaults, so theirs also covers which loopback they are on.
fn file_name(job: &Job) -> String {
    let (mut node, mut network) = Default::default();
    if job.is_on_one_node {
        node = boot_id().unwrap_or_default();
        network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    }
    let digest = digest(&[&job.identity, &node, network.as_os_str().as_encoded_bytes()]);
    let short = u64::from_le_bytes(std::array::from_fn(|i| digest[i]));
    format!("{}-{short:016x}", job.label)
}

fn at_address(job: &Job, address: &str, secret: &str, by: Deadline) -> io::Result<Met> {
    let invitation = || {
        io::Result::Ok(Invitation {
            addresses: resolve(address, job.is_on_one_node)?,
            secret: Key::new(secret.as_bytes()).derive(&[&job.identity]),
        })
    };
    if job.place.rank != 0 {
        return member::join(invitation, job.place, by);
    }

    let invitation = invitation()?;
    let mut own = invitation.addresses[0];
    if !job.is_on_one_node && address.parse::<SocketAddr>().is_err() {
        // A node often takes its own name for a loopback address.
        own.set_ip(any_address_like(own.ip()));
    }
    let listener = Listener::at(own).or_else(|error| {
        member::report_duplicate(&invitation, job.place, by)?;
        Err(explain("CUDA_134_ADDRESS", error))
    })?;
    let (secret, size) = (&invitation.secret, job.place.size);
    let links = root::admit(listener, secret, size, job.size_variable, by)?;
    root::start(links, secret, by)
}

/// At least one address, with IPv4 first. A job on one node keeps the port and uses loopback.
fn resolve(address: &str, is_on_one_node: bool) -> io::Result<Vec<SocketAddr>> {
    if is_on_one_node && let Some((_, port)) = super::job::host_and_port(address) {
        let given = address.parse().ok();
        let loopback = given.filter(|given: &SocketAddr| given.ip().is_loopback());
        return Ok(vec![loopback.unwrap_or((Ipv4Addr::LOCALHOST, port).into())]);
    }
    let unknown = |error| explain(format_args!("CUDA_134_ADDRESS is {address:?}"), error);
    let mut addresses: Vec<_> = address.to_socket_addrs().map_err(unknown)?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() {
        return Err(unknown(io::ErrorKind::NotFound.into()));
    }
    Ok(addresses)
}
