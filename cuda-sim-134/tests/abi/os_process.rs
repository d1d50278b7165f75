//! One machine in several OS processes. Each child is this binary, taking orders line by line.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsRawFd, RawFd},
        unix::process::CommandExt,
    },
    process::{self, ChildStderr, Command, Stdio},
};

use crate::{rig::*, transfers::*};

/// Holds a child's GPU.
const ROLE: &str = "CUDA_SIM_134_TEST_CHILD";
const ENTRY: &str = "os_process::a_child_follows_bindings_and_their_changes";

fn words(handle: [u8; 64]) -> Vec<u64> {
    handle.into_iter().map(u64::from).collect()
}

fn handle(words: &[u64]) -> [u8; 64] {
    std::array::from_fn(|index| words[index] as u8)
}

fn line(numbers: &[u64]) -> String {
    numbers
        .iter()
        .map(|number| format!(" {number}"))
        .collect::<String>()
        + "\n"
}

fn numbers(text: &str) -> Vec<u64> {
    let parse = |word: &str| {
        word.parse()
            .unwrap_or_else(|_| panic!("the other side said: {text}"))
    };
    text.split_whitespace().map(parse).collect()
}

/// A child's life. It has one endpoint id, and one unit of memory once it has bound.
fn serve(gpu: i32) {
    let rig = Rig::join(&Simulator::new(&Machine::gb200()).unwrap(), gpu);
    let (id, mut memory) = (rig.reserve_id(), 0);
    for order in io::stdin().lines() {
        let order = order.unwrap();
        let (verb, arguments) = order.split_once(' ').unwrap_or((&order, ""));
        let (arguments, mut answer) = (numbers(arguments), Vec::new());
        let mut answer_code = |code: CUresult| answer.push(code.0.into());
        match verb {
            "unicast" => ok!(rig.cuLogicalEndpointCreate(id, &unicast(gpu, UNIT))),
            "multicast" => ok!(rig.cuLogicalEndpointCreate(id, &multicast(arguments[0] as u32))),
            "import" => answer_code(code!(rig.cuLogicalEndpointImport(
                id,
                handle(&arguments).as_ptr().cast(),
                FABRIC
            ))),
            "export" => answer = words(rig.export(id)),
            "join" => answer_code(code!(rig.cuLogicalEndpointAddDevice(id, gpu))),
            "ready" => answer.push((0..10).any(|_| rig.is_ready(id)).into()),
            "bind" => memory = rig.bind_zeros(id, gpu),
            "put" => rig.send(PUT, id, 0, 1),
            "add" => rig.send(&counted(&adding(PUT)), id, 0, arguments[0] as u32),
            "broadcast" => rig.send(&multimem(&counted(&adding(PUT))), id, 0, 1),
            "sync" => answer_code(code!(rig.cuCtxSynchronize())),
            "read" => answer.extend(
                rig.read_words(memory + arguments[0], 4)
                    .into_iter()
                    .map(u64::from),
            ),
            "offer" => {
                let physical = rig.physical(gpu, UNIT);
                memory = rig.map(physical, UNIT, gpu);
                rig.write(memory, &[0; 16]);
                answer = words(rig.export_fabric(physical));
            }
            "map" => memory = rig.map(rig.import_fabric(handle(&arguments)), UNIT, gpu),
            "map-inherited" => {
                memory = rig.map(rig.import_descriptor(&(arguments[0] as i32)), UNIT, gpu);
            }
            "increase" => rig.run(c"add", rig.stream, memory, 1),
            "uuid" => {
                let uuid: CUuuid = get!(rig.cuDeviceGetUuid(_, 0));
                answer.extend(uuid.bytes.map(u64::from));
            }
            _ => panic!("{order}"),
        }
        io::stderr().write_all(line(&answer).as_bytes()).unwrap();
    }
}

/// Dropping it kills the process, with no chance to clean up.
struct Child {
    process: process::Child,
    answers: BufReader<ChildStderr>,
}

impl Child {
    fn start(gpu: i32) -> Self {
        Self::inheriting(gpu, None)
    }

    fn inheriting(gpu: i32, descriptor: Option<RawFd>) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        if let Some(descriptor) = descriptor {
            // SAFETY: `fcntl` may be called between `fork` and `exec`.
            unsafe {
                command.pre_exec(move || match libc::fcntl(descriptor, libc::F_SETFD, 0) {
                    ..0 => Err(io::Error::last_os_error()),
                    _ => Ok(()),
                })
            };
        }
        let mut process = command
            .args(["--exact", ENTRY, "--nocapture"])
            .env(ROLE, gpu.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stderr.take().unwrap());
        Self { process, answers }
    }

    /// A child that has imported an endpoint.
    fn importing(gpu: i32, handle: [u8; 64]) -> Self {
        let mut child = Self::start(gpu);
        assert_eq!(child.ask("import", &words(handle)), [0]);
        child
    }

    #[track_caller]
    fn ask(&mut self, verb: &str, arguments: &[u64]) -> Vec<u64> {
        let orders = self.process.stdin.as_mut().unwrap();
        write!(orders, "{verb}{}", line(arguments)).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "the child ended at `{verb}`");
        numbers(&answer)
    }

    #[track_caller]
    fn await_ready(&mut self) {
        assert_eq!(self.ask("ready", &[]), [1]);
    }

    /// Runs a kernel, and gives the code that it ends with.
    fn run(&mut self, verb: &str) -> CUresult {
        self.ask(verb, &[]);
        CUresult(self.ask("sync", &[])[0] as u32)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[test]
fn a_child_follows_bindings_and_their_changes() {
    if let Ok(gpu) = env::var(ROLE) {
        return serve(gpu.parse().unwrap());
    }
    let rig = Rig::new();
    let id = rig.endpoint(unicast(0, UNIT));
    let first = rig.bind_zeros(id, 0);
    rig.write(first + 16, &[9, 0, 0, 0]);
    let mut child = Child::importing(1, rig.export(id));
    let uuid: CUuuid = get!(rig.cuDeviceGetUuid(_, 0));
    assert_eq!(child.ask("uuid", &[]), uuid.bytes.map(u64::from));
    child.await_ready();

    rig.run(c"wait", rig.stream, first, 1);
    rig.succeeded(child.run("put"));
    assert_eq!(rig.read_words(first, 6), [1, 2, 3, 4, 9, 0]);

    ok!(rig.cuLogicalEndpointUnbind(id, 0, 0, ONE));
    rig.write(first, &[0; 16]);
    let second = rig.bind_zeros(id, 0);
    rig.succeeded(child.run("put"));
    assert_eq!(
        [first, second].map(|memory| rig.read_words(memory, 4)),
        [[0; 4], DATA]
    );

    ok!(rig.cuLogicalEndpointDestroy(id));
    assert_eq!(child.run("put"), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
}

#[test]
fn reductions_counters_and_the_owners_atomics_lose_nothing() {
    const TIMES: u32 = 20_000;
    let rig = Rig::new();
    let id = rig.endpoint(with_counters(unicast(0, UNIT)));
    let mut children = [1, 2].map(|gpu| Child::importing(gpu, rig.export(id)));
    let memory = rig.bind_zeros(id, 0);
    children.iter_mut().for_each(Child::await_ready);
    for child in &mut children {
        child.ask("add", &[TIMES.into()]);
    }
    rig.succeeded(rig.try_launch(rig.kernel(c"add"), rig.stream, [TIMES, 32, 0], &[memory, 1]));
    ok!(rig.cuCtxSynchronize());
    for child in &mut children {
        assert_eq!(child.ask("sync", &[]), [0]);
    }
    assert_eq!(
        rig.read_words(memory, 4),
        [2 + 32, 4, 6, 8].map(|word| word * TIMES)
    );
    assert_eq!(rig.read_words(memory + COUNTER, 2), [2 * 16 * TIMES, 0]);
}

#[test]
fn a_multicast_endpoint_has_replicas_in_several_processes_and_outlives_its_creator() {
    let rig = Rig::new();
    let mut creator = Child::start(3);
    creator.ask("multicast", &[3]);
    let id = rig.import(handle(&creator.ask("export", &[])));
    drop(creator);

    let mut children = [1, 2].map(|gpu| Child::importing(gpu, rig.export(id)));
    for child in &mut children {
        assert_eq!(child.ask("join", &[]), [0]);
        assert_eq!(child.ask("ready", &[]), [0]);
    }
    refused!("multicast-members", rig.cuLogicalEndpointAddDevice(id, 1));
    ok!(rig.cuLogicalEndpointAddDevice(id, 0));
    rig.await_ready(id);
    let memory = rig.bind_zeros(id, 0);
    for child in &mut children {
        child.await_ready();
        child.ask("bind", &[]);
    }
    rig.succeeded(children[0].run("broadcast"));
    assert_eq!(children[1].ask("read", &[0]), [1, 2, 3, 4]);
    assert_eq!(children[1].ask("read", &[COUNTER]), [16, 0, 0, 0]);
    rig.write(memory, &[10, 0, 0, 0]);
    assert_eq!(rig.pull("add.u32", id), [12, 6, 9, 12]);

    // A replica is taken while the process that bound it lives, and no longer.
    let spare = rig.physical(2, UNIT);
    refused!(
        "bind-overlap",
        rig.cuLogicalEndpointBindMem(id, 2, 0, spare, 0, ONE, 0)
    );
    let [mut survivor, victim] = children;
    drop(victim);
    ok!(rig.cuLogicalEndpointBindMem(id, 2, 0, spare, 0, ONE, 0));
    rig.succeeded(survivor.run("broadcast"));
}

#[test]
fn a_killed_owner_counts_as_unbound_and_its_handle_as_stale() {
    let rig = Rig::new();
    let mut owner = Child::start(1);
    owner.ask("unicast", &[]);
    owner.await_ready();
    owner.ask("bind", &[]);
    let exported = handle(&owner.ask("export", &[]));

    let unequal = Rig::on(Machine::gb200().seed(1));
    refused!(
        "import-handle",
        unequal.cuLogicalEndpointImport(unequal.reserve_id(), exported.as_ptr().cast(), FABRIC)
    );
    let id = rig.import(exported);
    rig.await_ready(id);
    rig.send(PUT, id, 0, 1);
    ok!(rig.cuCtxSynchronize());
    assert_eq!(owner.ask("read", &[0]), [1, 2, 3, 4]);

    drop(owner);
    rig.send(PUT, id, 0, 1);
    assert!(
        rig.faults_on_address("fabric-unbound-range")
            .contains("has ended")
    );
    let late = Rig::new();
    refused!(
        "import-handle",
        late.cuLogicalEndpointImport(late.reserve_id(), exported.as_ptr().cast(), FABRIC)
    );
}

#[test]
fn a_peer_that_is_killed_in_mid_transfer_hangs_nobody() {
    let rig = Rig::new();
    let id = rig.endpoint(with_counters(unicast(0, UNIT)));
    let memory = rig.bind_zeros(id, 0);
    for _ in 0..8 {
        rig.write(memory, &[0; 16]);
        let mut child = Child::importing(1, rig.export(id));
        child.await_ready();
        child.ask("add", &[1 << 30]);
        while rig.read_words(memory, 1) == [0] {}
    }
    rig.write(memory, &[0; 16]);
    rig.run(c"add", rig.stream, memory, 5);
    assert_eq!(rig.read_words(memory, 1), [5]);
}

#[test]
fn hundreds_of_exports_take_no_descriptor_each() {
    let rig = Rig::new();
    for _ in 0..300 {
        let id = rig.endpoint(unicast(0, UNIT));
        rig.bind_zeros(id, 0);
        rig.export(id);
    }
    // Other tests of this process hold a few each.
    assert!(fs::read_dir("/proc/self/fd").unwrap().count() < 300);
}

#[test]
fn imported_memory_outlives_a_killed_exporter() {
    let rig = Rig::new();
    let mut owner = Child::start(1);
    let exported = handle(&owner.ask("offer", &[]));
    Rig::on(Machine::gb200().seed(1)).refuses_fabric(exported);
    let physical = rig.import_fabric(exported);
    let memory = rig.map(physical, UNIT, 0);
    rig.succeeded(owner.run("increase"));
    drop(owner);
    Rig::new().refuses_fabric(exported);

    let mut late = Child::start(2);
    late.ask("map", &words(rig.export_fabric(physical)));
    rig.succeeded(late.run("increase"));
    assert_eq!(rig.read_words(memory, 1), [2]);
}

#[test]
fn a_descriptor_carries_memory_to_a_child_after_its_machine_has_gone() {
    let rig = Rig::new();
    let physical = rig.descriptor_memory(0);
    rig.write(rig.map(physical, UNIT, 0), &[1; 16]);
    let descriptor = rig.export_descriptor(physical);
    drop(rig);
    let number = descriptor.as_raw_fd();
    let mut child = Child::inheriting(1, Some(number));
    drop(descriptor);
    child.ask("map-inherited", &[number as u64]);
    assert_eq!(child.run("increase"), CUresult::CUDA_SUCCESS);
    assert_eq!(child.ask("read", &[0])[..2], [0x0101_0102, 0x0101_0101]);
}
