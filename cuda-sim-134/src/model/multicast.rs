//! The members of a multicast endpoint.

use super::{
    Model,
    endpoint::{Kind, Replica},
    rule::{self, Outcome, ensure},
    sharing::Event,
    table::{Handle, ProcessId},
};

impl Model {
    /// Checks that one more multicast endpoint, of so many members, can exist.
    pub(super) fn ensure_group_available(&self, members: usize) -> Outcome {
        let (gpus, groups) = (self.machine.gpus, self.machine.multicast_groups);
        ensure!(
            (1..=gpus).contains(&members),
            rule::MULTICAST_MEMBERS,
            "{members} members is not between 1 and {gpus}"
        );
        ensure!(
            self.multicast_endpoints < groups,
            rule::MULTICAST_EXHAUSTED,
            "all {groups} multicast groups are in use"
        );
        Ok(())
    }

    pub(crate) fn add_member(&mut self, process: ProcessId, id: u32, gpu: usize) -> Outcome {
        let key = self.process_mut(process).ids.alias_mut(id)?.endpoint;
        self.publish(key, Some(Event::Added { gpu }), |model| {
            model.ensure_addable(key, id, gpu)
        })?;
        self.endpoint_mut(key).add_replica(gpu);
        Ok(())
    }

    fn ensure_addable(&self, key: Handle, id: u32, gpu: usize) -> Outcome {
        let endpoint = &self.endpoints[&key];
        let Kind::Multicast { members } = endpoint.properties.kind else {
            return Err(rule::ENDPOINT_NOT_MULTICAST.broken(format!("endpoint {id} is unicast")));
        };
        ensure!(
            endpoint.replica_on(gpu).is_none(),
            rule::MULTICAST_MEMBERS,
            "GPU {gpu} is a member of endpoint {id} already"
        );
        ensure!(
            !endpoint.is_complete(),
            rule::MULTICAST_MEMBERS,
            "endpoint {id} has all of its {members} members"
        );
        if let Some(&Replica { gpu: member, .. }) = endpoint.replicas.first() {
            ensure!(
                self.machine.clique(gpu) == self.machine.clique(member),
                rule::MULTICAST_CLIQUE,
                "GPU {gpu} is not in the clique of GPU {member}, a member of endpoint {id}"
            );
        }
        Ok(())
    }

    /// How many copies of each offset an id stands for. One that names nothing has none.
    pub(crate) fn replica_count(&self, process: ProcessId, id: u32) -> usize {
        let alias = self.process(process).ids.alias(id);
        alias.map_or(0, |alias| self.endpoints[&alias.endpoint].replicas.len())
    }
}
