//! The sites of some positions, as the probes that they need and what each probe means.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::address::{FileAddress, Module};
use crate::debuginfo::positions::{Extent, Region, Site};

/// One region: a site's body, or one of its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RegionId {
    pub site: usize,
    pub call: Option<usize>,
}

/// What a probe means. Several at one address apply in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    /// Nothing says whether this is a new call of the region.
    Blur(RegionId),
    /// Calls are left before the body around them.
    Left(Reverse<RegionId>),
    Enter(RegionId),
    Line {
        site: usize,
        line: usize,
    },
    TailCall(RegionId),
    Return(Reverse<RegionId>),
}

/// Some sites, indexed by run-time address.
pub(super) struct Sites {
    /// What messages call them.
    pub name: String,
    pub sites: Vec<Site>,
    actions: FxHashMap<u64, Vec<Action>>,
}

impl Sites {
    pub fn new(name: String, sites: Vec<Site>, program: &Module) -> Sites {
        let mut actions: FxHashMap<u64, Vec<Action>> = FxHashMap::default();
        let mut add = |address: &FileAddress, action| {
            actions.entry(program.runtime_address(*address)).or_default().push(action);
        };
        for (id, region) in regions(&sites) {
            region.entries.iter().for_each(|entry| add(entry, Action::Enter(id)));
            region.tail_calls.iter().for_each(|jump| add(jump, Action::TailCall(id)));
            region.blurs.iter().for_each(|round| add(round, Action::Blur(id)));
            region.exits.iter().for_each(|exit| add(exit, Action::Left(Reverse(id))));
            region.returns.iter().for_each(|last| add(last, Action::Return(Reverse(id))));
        }
        for (site, Site { lines, .. }) in sites.iter().enumerate() {
            for (line, (address, _)) in lines.iter().enumerate() {
                add(address, Action::Line { site, line });
            }
        }
        actions.values_mut().for_each(|actions| actions.sort());
        Sites { name, sites, actions }
    }

    /// What the probe at `address` means.
    pub fn actions_at(&self, address: u64) -> &[Action] {
        self.actions.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.actions.keys().copied()
    }

    /// What may have kept a thread from coming to them, to follow a sentence that says it did not.
    pub fn caveat(&self) -> String {
        let inlined = |site: &Site| {
            let call = site.calls.iter().find(|call| call.is_inlined).map(|call| &call.callee);
            call.or((site.body.extent == Extent::Part).then_some(&site.family)).cloned()
        };
        self.sites.iter().find_map(inlined).map_or_else(String::new, |function| {
            format!(
                " (`{function}` is inlined, so if this build is optimised, a call of it may have \
                 left no instructions to stop at; mark it `#[inline(never)]`)"
            )
        })
    }

    pub fn region(&self, id: RegionId) -> &Region {
        let site = &self.sites[id.site];
        id.call.map_or(&site.body, |call| &site.calls[call].region)
    }
}

pub(super) fn regions(sites: &[Site]) -> impl Iterator<Item = (RegionId, &Region)> {
    sites.iter().enumerate().flat_map(|(index, site)| {
        let calls = site.calls.iter().enumerate().map(|(call, stop)| (Some(call), &stop.region));
        let all = [(None, &site.body)].into_iter().chain(calls);
        all.map(move |(call, region)| (RegionId { site: index, call }, region))
    })
}
