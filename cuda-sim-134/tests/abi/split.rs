//! Device resources, splits and descriptors.

use std::ptr::null_mut;

use crate::rig::*;

pub type Params = CU_DEV_SM_RESOURCE_GROUP_PARAMS;

pub const SMS: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
const CONFIG: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG;
const BAD_CONFIGURATION: CUresult = CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
const BAD_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;

pub fn group(count: u32, coscheduled: u32) -> Params {
    Params {
        smCount: count,
        coscheduledSmCount: coscheduled,
        ..Default::default()
    }
}

pub fn in_domain(domain: u32, count: u32) -> Params {
    Params {
        flags: 2,
        localityDomainId: domain,
        ..group(count, 0)
    }
}

fn backfilled(params: Params) -> Params {
    Params {
        flags: params.flags | 1,
        ..params
    }
}

pub fn sm(resource: &CUdevResource) -> CUdevSmResource {
    assert_eq!(resource.type_, SMS);
    // SAFETY: the type names this field.
    unsafe { resource.u.sm }
}

fn counts(resources: &[CUdevResource]) -> Vec<u32> {
    resources
        .iter()
        .map(|resource| sm(resource).smCount)
        .collect()
}

impl Rig {
    fn resource(&self, gpu: i32, kind: CUdevResourceType) -> CUdevResource {
        let mut resource = CUdevResource::default();
        ok!(self.cuDeviceGetDevResource(gpu, &mut resource, kind));
        resource
    }

    /// The results, followed by the remainder.
    fn try_split(
        &self,
        input: &CUdevResource,
        params: &mut [Params],
    ) -> (CUresult, Vec<CUdevResource>) {
        let mut outputs = vec![CUdevResource::default(); params.len() + 1];
        let (results, count) = (outputs.as_mut_ptr(), params.len());
        let remainder = results.wrapping_add(count);
        let code = code!(self.cuDevSmResourceSplit(
            results,
            count as u32,
            input,
            remainder,
            0,
            params.as_mut_ptr()
        ));
        (code, outputs)
    }

    #[track_caller]
    pub fn split(&self, params: &mut [Params]) -> Vec<CUdevResource> {
        let (code, outputs) = self.try_split(&self.resource(0, SMS), params);
        self.succeeded(code);
        outputs
    }

    #[track_caller]
    fn refuses_split(&self, params: &mut [Params], rule: &str, code: CUresult) {
        self.was_refused(self.try_split(&self.resource(0, SMS), params).0, rule, code);
    }

    /// The results, followed by the remainder.
    pub fn split_by_count(&self, mut count: u32, min: u32, flags: u32) -> Vec<CUdevResource> {
        let mut outputs = vec![CUdevResource::default(); count as usize];
        let (input, mut remainder) = (self.resource(0, SMS), CUdevResource::default());
        ok!(self.cuDevSmResourceSplitByCount(
            outputs.as_mut_ptr(),
            &mut count,
            &input,
            &mut remainder,
            flags,
            min
        ));
        outputs.truncate(count as usize);
        outputs.push(remainder);
        outputs
    }

    #[track_caller]
    pub fn describe(&self, resources: &[CUdevResource]) -> CUdevResourceDesc {
        get!(self.cuDevResourceGenerateDesc(
            _,
            resources.as_ptr().cast_mut(),
            resources.len() as u32
        ))
    }

    #[track_caller]
    fn refuses_to_describe(&self, resources: &mut [CUdevResource], rule: &str, expected: CUresult) {
        let count = resources.len() as u32;
        let code =
            code!(self.cuDevResourceGenerateDesc(&mut null_mut(), resources.as_mut_ptr(), count));
        self.was_refused(code, rule, expected);
    }

    #[track_caller]
    pub fn green_of(&self, resources: &[CUdevResource]) -> CUgreenCtx {
        let descriptor = self.describe(resources);
        get!(self.cuGreenCtxCreate(_, descriptor, 0, 1))
    }

    /// The SM ids of some resources, by way of a green context.
    fn ids(&self, resources: &[CUdevResource]) -> Vec<u32> {
        self.green_of(resources);
        self.simulator.green_context_sms().pop().unwrap()
    }
}

#[test]
fn discovery_finds_each_domain_and_leaves_the_spare_sms() {
    for (machine, expected) in [
        (Machine::gb200(), vec![72, 72, 8]),
        (Machine::rubin(), vec![100, 100, 12]),
        (Machine::gb200().domain_sms(70), vec![70, 70, 12]),
        (
            Machine::gb200().locality_domains(4),
            vec![36, 36, 36, 36, 8],
        ),
    ] {
        let rig = Rig::on(machine);
        let domains = 0..expected.len() as u32 - 1;
        let mut params: Vec<_> = domains.map(|domain| in_domain(domain, 0)).collect();
        let outputs = rig.split(&mut params);
        assert_eq!(counts(&outputs), expected);
        assert_eq!(
            (params[1].smCount, params[1].coscheduledSmCount),
            (expected[1], 0)
        );
        assert_eq!(
            (sm(&outputs[1]).flags, sm(&outputs[1]).localityDomainId),
            (2, 1)
        );
        let ids: Vec<u32> = outputs
            .iter()
            .flat_map(|output| rig.ids(&[*output]))
            .collect();
        assert_eq!(ids, Vec::from_iter(0..expected.iter().sum()));
        assert_eq!(rig.simulator.descriptors(), expected.len() as u64);
    }
}

#[test]
fn an_only_domain_is_the_whole_gpu_and_leaves_an_invalid_remainder() {
    let outputs = Rig::on(Machine::h100()).split(&mut [in_domain(0, 0)]);
    assert_eq!(sm(&outputs[0]).smCount, 132);
    assert_eq!(
        outputs[1].type_,
        CUdevResourceType::CU_DEV_RESOURCE_TYPE_INVALID
    );
}

#[test]
fn separate_splits_overlap() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| rig.split(&mut [group(16, 8)])[0]);
    assert_eq!(rig.ids(&[first]), rig.ids(&[second]));
    rig.refuses_to_describe(&mut [first, second], "resource-mix", BAD_CONFIGURATION);
}

#[test]
fn the_topology_refuses_an_aligned_count_that_backfill_serves() {
    let rig = Rig::new();
    assert_eq!(counts(&rig.split(&mut [group(0, 8)])), [128, 24]);
    rig.refuses_split(&mut [group(136, 8)], "split-topology", BAD_CONFIGURATION);
    assert_eq!(
        counts(&rig.split(&mut [backfilled(group(138, 8))])),
        [138, 14]
    );
    assert_eq!(counts(&rig.split(&mut [group(136, 2)])), [136, 16]);
}

#[test]
fn backfill_takes_the_domain_then_spare_sms_then_other_domains() {
    let rig = Rig::new();
    let wide = rig.split(&mut [backfilled(in_domain(1, 84))])[0];
    assert_eq!(rig.ids(&[wide]), Vec::from_iter((0..4).chain(72..152)));
    let halves = rig.split(&mut [0, 1].map(|domain| backfilled(in_domain(domain, 76))));
    assert_eq!(
        rig.ids(&halves[..1]),
        Vec::from_iter((0..72).chain(144..148))
    );
    assert_eq!(
        rig.ids(&halves[1..2]),
        Vec::from_iter((72..144).chain(148..152))
    );

    let mut greedy = [0, 1].map(|domain| backfilled(in_domain(domain, 0)));
    rig.refuses_split(&mut greedy, "split-topology", BAD_CONFIGURATION);
}

#[test]
fn only_a_dry_run_may_discover_nothing() {
    let rig = Rig::new();
    let (input, mut params) = (rig.resource(0, SMS), [group(0, 2), group(0, 2)]);
    rig.refuses_split(&mut params, "split-topology", BAD_CONFIGURATION);
    ok!(rig.cuDevSmResourceSplit(null_mut(), 2, &input, null_mut(), 0, params.as_mut_ptr()));
    assert_eq!(params.map(|entry| entry.smCount), [152, 0]);
}

#[test]
fn malformed_groups_are_refused() {
    let rig = Rig::new();
    let preferring = Params {
        preferredCoscheduledSmCount: 12,
        ..group(8, 8)
    };
    for params in [
        group(3, 0),
        group(154, 0),
        group(12, 8),
        group(34, 34),
        group(6, 3),
        backfilled(group(4, 8)),
        preferring,
    ] {
        rig.refuses_split(&mut [params], "split-count", BAD_CONFIGURATION);
    }
    rig.refuses_split(
        &mut [Params {
            flags: 4,
            ..group(8, 0)
        }],
        "bad-argument",
        BAD_VALUE,
    );
    rig.refuses_split(
        &mut [Params {
            reserved: [1; 11],
            ..group(8, 0)
        }],
        "bad-argument",
        BAD_VALUE,
    );
    rig.refuses_split(&mut [], "bad-argument", BAD_VALUE);
}

#[test]
fn a_setting_gives_the_code_for_a_bad_domain_or_too_many_of_its_sms() {
    for code in [1, 915] {
        let rig = Rig::on(Machine::gb200().split_error(code));
        for params in [in_domain(2, 0), in_domain(0, 74)] {
            rig.refuses_split(&mut [params], "split-domain", CUresult(code));
        }
    }
}

#[test]
fn before_13_4_groups_are_of_eight_and_there_are_no_domains() {
    let rig = Rig::on(Machine::gb200().driver(13030));
    let mut params = [group(0, 0)];
    assert_eq!(counts(&rig.split(&mut params)), [128, 24]);
    assert_eq!(params[0].coscheduledSmCount, 8);
    rig.refuses_split(&mut [group(10, 0)], "split-count", BAD_CONFIGURATION);
    rig.refuses_split(&mut [in_domain(0, 0)], "bad-argument", BAD_VALUE);
    assert_eq!(counts(&Rig::new().split(&mut [group(10, 0)])), [10, 142]);
}

#[test]
fn driver_13_0_splits_only_by_count_and_leaves_newer_fields_as_garbage() {
    let rig = Rig::on(Machine::h100().driver(13000));
    let whole = rig.resource(0, SMS);
    // SAFETY: a function that is missing is not called.
    let missing = unsafe {
        rig.api
            .cuDevSmResourceSplit(null_mut(), 0, &whole, null_mut(), 0, null_mut())
    };
    assert!(!matches!(missing, Ok(()) | Err(CallError::Failed { .. })));
    assert_eq!(sm(&whole).smCoscheduledAlignment, 8);
    assert!(sm(&whole).flags > 3);
    refused!(
        "resource-type",
        CUDA_ERROR_INVALID_RESOURCE_TYPE,
        rig.cuDeviceGetDevResource(0, &mut Default::default(), CONFIG)
    );
    // Unlike later drivers, it merges a result with the remainder.
    assert_eq!(rig.ids(&rig.split_by_count(1, 8, 0)).len(), 132);
}

#[test]
fn splitting_by_count_rounds_as_in_the_programming_guide() {
    let rig = Rig::on(Machine::h100());
    assert_eq!(counts(&rig.split_by_count(2, 72, 0)), [72, 60]);
    assert_eq!(
        counts(&rig.split_by_count(6, 11, 0)),
        [16, 16, 16, 16, 16, 16, 36]
    );
    assert_eq!(
        counts(&rig.split_by_count(6, 11, 1)),
        [12, 12, 12, 12, 12, 12, 60]
    );
    assert_eq!(counts(&rig.split_by_count(2, 1, 0)), [8, 8, 116]);

    let (input, mut count) = (rig.resource(0, SMS), 0);
    ok!(rig.cuDevSmResourceSplitByCount(null_mut(), &mut count, &input, null_mut(), 0, 0));
    assert_eq!(count, 15);
    refused!(
        "split-count",
        CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
        rig.cuDevSmResourceSplitByCount(null_mut(), &mut count, &input, null_mut(), 0, 133)
    );
}

#[test]
fn an_output_is_split_again_only_through_a_green_context() {
    let rig = Rig::new();
    let mut part = rig.split(&mut [in_domain(1, 0)])[0];
    rig.was_refused(
        rig.try_split(&part, &mut [group(8, 0)]).0,
        "split-input",
        BAD_CONFIGURATION,
    );
    let green = rig.green_of(&[part]);
    ok!(rig.cuGreenCtxGetDevResource(green, &mut part, SMS));
    let (code, outputs) = rig.try_split(&part, &mut [group(8, 0)]);
    rig.succeeded(code);
    assert_eq!(rig.ids(&outputs[..1]), Vec::from_iter(72..80));
    assert_eq!(sm(&outputs[0]).flags, 0);
}

#[test]
fn a_descriptor_merges_only_like_outputs_of_one_split() {
    let rig = Rig::new();
    let parts = rig.split(&mut [
        in_domain(0, 8),
        in_domain(0, 10),
        in_domain(1, 8),
        group(8, 8),
    ]);
    assert_eq!(rig.ids(&parts[..2]), Vec::from_iter(0..18));
    for pair in [[0, 0], [0, 2], [3, 4]] {
        rig.refuses_to_describe(
            &mut pair.map(|index| parts[index]),
            "resource-mix",
            BAD_CONFIGURATION,
        );
    }
    rig.refuses_to_describe(
        &mut [parts[0], rig.resource(1, CONFIG)],
        "resource-mix",
        BAD_CONFIGURATION,
    );
    rig.refuses_to_describe(
        &mut [Default::default()],
        "resource-type",
        CUresult::CUDA_ERROR_INVALID_RESOURCE_TYPE,
    );
}

#[test]
fn driver_12_4_takes_one_resource_for_a_descriptor() {
    let simulator = Simulator::new(&Machine::h100().driver(12040)).unwrap();
    let process = simulator.process().unwrap();
    // The loader refuses a driver this old.
    macro_rules! call {
        ($name:ident($($argument:expr),*)) => {{
            let (name, mut address) = (concat!(stringify!($name), "\0"), null_mut());
            // SAFETY: each function has this signature at 12.4, and the pointers are valid.
            unsafe {
                let find = process.get_proc_address();
                assert_eq!(find(name.as_ptr().cast(), &mut address, 12040, 0, null_mut()).0, 0);
                std::mem::transmute::<*mut std::ffi::c_void, pfn::$name>(address)($($argument),*)
            }
        }};
    }
    let (mut whole, mut parts) = (CUdevResource::default(), [CUdevResource::default(); 2]);
    let parts = parts.as_mut_ptr();
    let codes = [
        call!(cuInit(0)),
        call!(cuDeviceGetDevResource(0, &mut whole, SMS)),
        call!(cuDevSmResourceSplitByCount(
            parts,
            &mut 2,
            &whole,
            null_mut(),
            0,
            8
        )),
        call!(cuDevResourceGenerateDesc(&mut null_mut(), parts, 1)),
        call!(cuDevResourceGenerateDesc(&mut null_mut(), parts, 2)),
    ];
    assert_eq!(codes.map(|code| code.0), [0, 0, 0, 0, 1]);
}

#[test]
fn an_sm_resource_cannot_be_edited_or_lent_to_another_process() {
    let rig = Rig::new();
    let mut edited = rig.resource(0, SMS);
    edited.u.sm.smCount = 8;
    rig.refuses_to_describe(&mut [edited], "resource-forged", BAD_VALUE);
    let foreign = Rig::join(&rig.simulator, 0).resource(0, SMS);
    rig.refuses_to_describe(&mut [foreign], "resource-forged", BAD_VALUE);
}

#[test]
fn a_green_context_keeps_its_workqueue_configuration() {
    let rig = Rig::new();
    let mut config = rig.resource(0, CONFIG);
    config.u.wqConfig.wqConcurrencyLimit = 3;
    config.u.wqConfig.sharingScope = CUdevWorkqueueConfigScope(1);
    let green = rig.green_of(&[rig.split(&mut [group(8, 0)])[0], config]);
    let mut found = CUdevResource::default();
    ok!(rig.cuGreenCtxGetDevResource(green, &mut found, CONFIG));
    // SAFETY: the query filled this field in.
    let found = unsafe { found.u.wqConfig };
    assert_eq!((found.wqConcurrencyLimit, found.sharingScope.0), (3, 1));

    rig.refuses_to_describe(&mut [config, config], "resource-mix", BAD_CONFIGURATION);
    let (code, _) = rig.try_split(&config, &mut [group(8, 0)]);
    rig.was_refused(
        code,
        "resource-type",
        CUresult::CUDA_ERROR_INVALID_RESOURCE_TYPE,
    );
    config.u.wqConfig.sharingScope = CUdevWorkqueueConfigScope(2);
    rig.refuses_to_describe(&mut [config], "bad-argument", BAD_VALUE);
}
