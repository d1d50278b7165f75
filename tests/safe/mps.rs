//! The configuration of an MPS daemon: reading, checking and writing it.

use std::fs;

use cuda_134::mps::{self, Config, Finding, Gpu, Priority, SmPartition};
use cuda_134::sim::Machine;
use cuda_134::{Driver, ErrorKind, MpsClient, Result, Version};
use harness::mentions;

const SAMPLE: &str = include_str!("mps.toml");

/// Every key that R620 adds.
const LATER: &str = r#"[compute_policy]
timeslice = "short"
timeslice_yield_level = 1
[servers.a]
timeslice_pct = "40"
[servers.a.namespaces.b]
cgroup = "/sys/fs/cgroup/b"
cgroup_depth = 2
devices = [{ uuid = "MIG-1", sm_partition = "p" }]
[[servers.a.devices]]
uuid = "MIG-1"
[[servers.a.devices.sm_partitions]]
name = "p"
chunks = 1
shareable = true
max_chunks = 3
[features.memacct]
force_polling = true
"#;

/// Each finding as "line kind key value", without the prefix `servers.`.
fn brief(findings: &[Finding]) -> Vec<String> {
    let one = |it: &Finding| {
        let kind = if it.is_fault() { "fault" } else { "warning" };
        let key = it.key().map(|key| key.trim_start_matches("servers."));
        let line = it.line().map(|line| line.to_string());
        let parts = [line.as_deref(), Some(kind), key, it.value()];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    };
    findings.iter().map(one).collect()
}

fn found(text: impl AsRef<[u8]>) -> Vec<String> {
    brief(&mps::check(text, None).unwrap())
}

/// The one finding, as it prints.
#[track_caller]
fn said(text: impl AsRef<[u8]>) -> String {
    let findings = mps::check(text, None).unwrap();
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings[0].to_string()
}

#[test]
fn a_file_is_read_into_its_types_however_it_was_saved() -> Result<()> {
    let config: Config = SAMPLE.parse()?;
    let shared = &config.servers["shared"];
    assert_eq!(shared.allowed_devices, ["0", "1"]);
    assert_eq!(
        (shared.uid, shared.locality_domains),
        (Some(1000), Some(false))
    );
    assert_eq!(shared.limits.pinned_memory_limit, Some(10 << 30));
    assert_eq!(shared.limits.active_thread_percentage, Some(12.5));
    assert_eq!(shared.limits.client_priority, Some(Priority::BelowNormal));
    let large = &shared.namespaces["large"].limits;
    assert_eq!(large.pinned_memory_limit, Some(56 << 30));
    assert_eq!(large.client_priority, Some(Priority::Normal));
    assert_eq!(
        shared.devices[0].sm_partitions[0],
        SmPartition::new("a # b", 4)
    );

    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    for text in [
        SAMPLE,
        &windows,
        SAMPLE.trim_end(),
        &SAMPLE.replace('"', "'"),
    ] {
        assert_eq!(found(text), [""; 0]);
        let read: Config = text.parse()?;
        assert_eq!(read, config);
        assert_eq!(read.to_toml()?, text);
        assert_eq!(found(text.replace("= 4", "= 0")).concat()[..8], *"24 fault");
    }
    Ok(())
}

#[test]
fn a_change_loses_no_key_and_no_comment_of_what_stays() -> Result<()> {
    let mut config: Config = SAMPLE.parse()?;
    let shared = config.servers.get_mut("shared").unwrap();
    shared.limits.pinned_memory_limit = Some(1536 << 20);
    shared.devices[0].sm_partitions.remove(0);
    let text = config.to_toml()?;
    assert_eq!(text.parse::<Config>()?, config);
    for part in [
        "# Two tenants on one node.\nschema_version",
        "pinned_memory_limit = \"1536M\" # for clients that name no namespace\n",
        "# Zoë's model\n[servers.shared.namespaces.large]\n",
        "# the second\n[[servers.shared.devices.sm_partitions]]\nname = \"rest\"\n",
        "chunks = 2 # and what is left\n",
        "[servers.bare]\n",
        "default_socket = \"off\"\n",
        "# The end.\n",
    ] {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
    assert_eq!(text.matches('#').count(), 6, "{text}");

    let odd = "[servers] # 1\na.uid = 1 # 2\nb = { uid = 2 } # 3\n[[servers.c.devices]] # 4\n\
               uuid = 'MIG-1'\nsm_partitions = [ # 5\n{ chunks = 1, name = '''x\n#y''' }, # 6\n] # 7";
    let mut config: Config = odd.parse()?;
    config.servers.entry("d".into()).or_default();
    let text = config.to_toml()?;
    assert_eq!(text.parse::<Config>()?, config);
    assert!((1..=7).all(|n| text.contains(&format!("# {n}"))), "{text}");
    Ok(())
}

#[test]
fn a_configuration_that_is_built_is_written_as_the_manual_has_it_or_refused() -> Result<()> {
    let mut config = Config::default();
    let server = config.servers.entry("a".into()).or_default();
    server.allowed_devices = vec!["GPU-12".into(), "3".into()];
    server.limits.active_thread_percentage = Some(50.0);
    server.limits.client_priority = Some(Priority::Normal);
    server.devices.push(Gpu::new("GPU-12"));
    server.devices[0]
        .sm_partitions
        .push(SmPartition::new("p", 2));
    assert_eq!(
        config.to_toml()?,
        "schema_version = \"1.0\"\n\n[servers.a]\nallowed_devices = \"GPU-12,3\"\n\
         active_thread_percentage = \"50\"\nclient_priority = \"0\"\n\n\
         [[servers.a.devices]]\nuuid = \"GPU-12\"\n\n\
         [[servers.a.devices.sm_partitions]]\nname = \"p\"\nchunks = 2\n"
    );

    let server = config.servers.get_mut("a").unwrap();
    server.limits.pinned_memory_limit = Some(1000);
    server.limits.active_thread_percentage = Some(f64::NAN);
    server.locality_domains = Some(true);
    server.namespaces.entry("a/b".into()).or_default();
    let error = assert_fails!(config.to_toml() => MpsConfig { path: None });
    assert!(matches!(error.kind(), ErrorKind::MpsConfig { faults, .. } if faults.len() == 4));
    assert!(mentions(&["\"1000\"", "NaN", "locality_domains", "a/b"]) == error.to_string());
    assert!(!error.to_string().contains("line "), "{error}");
    Ok(())
}

#[test]
fn serde_keeps_every_key_and_makes_every_check() -> Result<()> {
    for text in [SAMPLE, LATER] {
        let config: Config = text.parse()?;
        let written = toml::to_string(&config).unwrap();
        assert_eq!(toml::from_str::<Config>(&written).unwrap(), config);
    }
    let text = "servers.A.pinned-memory-limit = '4G'";
    let error = toml::from_str::<Config>(text).unwrap_err();
    assert!(mentions(&["servers.A: the name", "write pinned_memory_limit"]) == error.to_string());

    let mut config = Config::default();
    config.servers.entry("a/b".into()).or_default();
    let error = toml::to_string(&config).unwrap_err();
    assert!(mentions(&["a/b"]) == error.to_string());
    Ok(())
}

#[test]
fn a_client_is_given_only_for_a_namespace_that_there_is() -> Result<()> {
    let config: Config = SAMPLE.parse()?;
    for (server, namespace) in [("shared", "large"), ("bare", "default")] {
        let expected = MpsClient::new("/run/mps", server).namespace(namespace);
        assert_eq!(config.client("/run/mps", server, namespace)?, expected);
    }
    assert_fails!(config.client("/", "bare", "large") => MpsSetting { value: "large" });
    assert_fails!(config.client("/", "other", "default") => MpsSetting { value: "other" });
    Ok(())
}

#[test]
fn every_fault_is_named_with_its_line_key_and_value() {
    let text = r#"schema_version = "2.0"
[servers.Team-A]
pinned-memory-limit = "4G"
active_thread_percentage = "101"
locality_domains = true
[servers.Team-A.namespaces.b]
pinned_memory_limit = "4 GB"
uid = 0
[[servers.Team-A.devices]]
sm_partitions = [7, { name = "p", chunks = 0 }]
[[servers.c.devices]]
uuid = "GPU-1"
sm_partitions = [{ name = "p", chunks = 1 },
  { name = "p" }]
[servers.d.devices]
[features.memory]
"#;
    assert_eq!(
        found(text),
        [
            "1 fault schema_version \"2.0\"",
            "2 fault Team-A",
            "3 fault Team-A.pinned-memory-limit \"4G\"",
            "4 fault Team-A.active_thread_percentage \"101\"",
            "5 fault Team-A.locality_domains true",
            "6 warning Team-A.namespaces.b",
            "7 fault Team-A.namespaces.b.pinned_memory_limit \"4 GB\"",
            "8 fault Team-A.namespaces.b.uid 0",
            "9 fault Team-A.devices[0]",
            "10 fault Team-A.devices[0].sm_partitions[0] 7",
            "10 fault Team-A.devices[0].sm_partitions[1].chunks 0",
            "14 fault c.devices[0].sm_partitions[1]",
            "14 fault c.devices[0].sm_partitions[1].name \"p\"",
            "15 fault d.devices",
            "16 fault features.memory",
        ]
    );
    let error = assert_fails!(text.parse::<Config>() => MpsConfig);
    assert!(matches!(error.kind(), ErrorKind::MpsConfig { faults, .. } if faults.len() == 14));
    assert!(error.to_string().contains("write pinned_memory_limit"));
}

#[test]
fn each_value_has_its_range_and_its_form() {
    for (key, good, doubtful, bad) in [
        (
            "pinned_memory_limit",
            "'1K'|'17179869183G'",
            "",
            "'0G'|'4'|4096|'4g'|'4GB'|'1.5G'|'+4G'|'G'|'17179869184G'|'0=4G'",
        ),
        (
            "active_thread_percentage",
            "'1'|'100'|'30.00'",
            "50|12.5",
            "'0'|'100.1'|'50%'|'12,5'|'1e1'|nan|true|''",
        ),
        ("client_priority", "'0'|'1'", "1", "'2'|'normal'|-1"),
        (
            "uid",
            "0|4294967295|0x10",
            "'7'",
            "-1|4294967296|99999999999999999999|'root'|1.0",
        ),
        ("locality_domains", "true", "", "'true'|1|2026-01-01"),
        (
            "allowed_devices",
            "'0'|'GPU-1A2b,1'|'MIG-x'",
            "0|'0, 1'|'GPU-<uuid>'",
            "''|'0,'|'0;1'|'all'|'GPU-'|'1a2b-3c'|['0']",
        ),
    ] {
        for (values, kind) in [
            (good, None),
            (doubtful, Some("warning")),
            (bad, Some("fault")),
        ] {
            for value in values.split_terminator('|') {
                let expected = kind.map(|kind| format!("2 {kind} a.{key} {value}"));
                let found = found(format!("[servers.a]\n{key} = {value}"));
                assert_eq!(found, Vec::from_iter(expected), "{value}");
            }
        }
    }
    let named = |len| found(format!("[servers.'{}']", "a".repeat(len))).len();
    assert_eq!([0, 1, 64, 65].map(named), [1, 0, 0, 1]);
}

#[test]
fn what_is_allowed_and_unlikely_to_be_meant_is_a_warning() {
    let text = "[servers.control]\nallowed_devices = 'GPU-12'\npinned_memory_limit = '1G'\n\
                namespaces.default.pinned_memory_limit = '2G'\n\
                namespaces.log.pinned_memory_limit = '2G'\nnamespaces.free = {}\n\
                devices = [{ uuid = 'GPU-123' }, { uuid = 'GPU-13' }]";
    assert_eq!(
        found(text),
        [
            "1 warning control",
            "4 warning control.namespaces.default.pinned_memory_limit '2G'",
            "5 warning control.namespaces.log",
            "6 warning control.namespaces.free",
            "7 warning control.devices[1].uuid 'GPU-13'",
        ]
    );
    assert_eq!(found("# nothing\n"), ["warning"]);
}

#[test]
fn a_line_that_is_not_toml_hides_no_other_fault_and_causes_none() {
    let text = "[servers.a]\npinned_memory_limit = 4G\nuid = 1\nuid = 2\nclient_priority = '9'\n\
                [servers.b\nuid = 3\n[[servers.c.devices]]\nuuid = “GPU-1”\n";
    let findings = mps::check(text, None).unwrap();
    let lines: Vec<_> = findings.iter().filter_map(Finding::line).collect();
    assert_eq!(lines, [2, 4, 5, 6, 9], "{findings:#?}");
    assert_eq!(findings[0].value(), Some("pinned_memory_limit = 4G"));
    assert_eq!(
        found("```toml\r\n[servers.a]\r\nuid: 1\r\n[servers.B]\r\n[servers.a]\r\n"),
        [
            "1 fault ```toml",
            "3 fault uid: 1",
            "4 fault B",
            "5 fault [servers.a]"
        ]
    );
}

#[test]
fn a_message_shows_text_as_it_was_written_and_escapes_what_cannot_be_seen() {
    assert!(said("[servers.'Zoë 模型']").starts_with("line 1: servers.\"Zoë 模型\": "));
    assert!(said("[servers.\"a\\u001b[2J\\n\u{200b}\"]").contains(r"a\u{1b}[2J\n\u{200b}"));
    assert!(said(r"x = 'C:\{}'").contains(r"x = 'C:\{}': "));
    assert!(said(format!("x = '{}'", "é".repeat(9999))).len() < 400);
}

#[test]
fn a_file_that_is_absent_too_large_or_not_utf_8_is_refused_for_that() {
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [wide("\u{feff}[servers.a]"), wide("[servers.a]")] {
        assert!(mentions(&["line 1", "UTF-8"]) == said(bytes));
    }
    assert!(mentions(&["line 2", "UTF-8", "0xeb"]) == said(b"[servers.a]\n# Zo\xeb\n"));

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mps.toml");
    assert_fails!(mps::check_file(&file, None) => MpsConfig { path: Some(file.clone()) });
    fs::write(&file, " ".repeat(1 << 20)).unwrap();
    assert_eq!(Config::read(&file).unwrap(), Config::default());
    // Sparse, and more than could be read into memory.
    fs::File::create(&file).unwrap().set_len(1 << 36).unwrap();
    let error = assert_fails!(Config::read(&file) => MpsConfig);
    assert!(mentions(&["mps.toml", "1 MiB"]) == error.to_string());
}

#[test]
fn damage_to_a_file_never_panics_and_what_still_reads_survives_a_change() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(134);
    let mut read = 0;
    for _ in 0..300 {
        let mut text: Vec<_> = [SAMPLE, LATER][rng.usize(..2)].chars().collect();
        let at = rng.usize(..text.len());
        let new = rng.choice("[]{}\"'#=.,\n\r é0".chars().collect::<Vec<_>>());
        text.splice(at..=at, new.filter(|_| rng.u8(..4) > 0));
        if let Ok(mut config) = String::from_iter(text).parse::<Config>() {
            config.servers.entry("new".into()).or_default();
            assert_eq!(config.to_toml()?.parse::<Config>()?, config);
            read += 1;
        }
    }
    assert!((20..280).contains(&read), "{read}");
    Ok(())
}

#[test]
fn keys_of_a_later_driver_are_kept_and_are_faults_on_an_earlier_one() -> Result<()> {
    let findings = mps::check(LATER, None)?;
    let lines: Vec<_> = findings.iter().filter_map(Finding::line).collect();
    assert_eq!(lines, [1, 5, 7, 8, 9, 15, 16, 18]);
    for finding in &findings {
        assert_eq!(
            (finding.is_fault(), finding.needs()),
            (false, Some(Version::new(13, 5)))
        );
    }
    let mut config: Config = LATER.parse()?;
    config.servers.entry("new".into()).or_default();
    let text = config.to_toml()?;
    for line in LATER.lines().filter(|line| !line.contains('{')) {
        assert!(text.contains(line), "{line} is not in:\n{text}");
    }
    assert!(text.contains("sm_partition = \"p\""), "{text}");

    for (version, faults) in [(13050, 0), (13040, 8), (13030, 9)] {
        let driver = Driver::simulated(&Machine::gb200().driver(version))?;
        let findings = mps::check(LATER, Some(&driver))?;
        assert_eq!(findings.iter().filter(|it| it.is_fault()).count(), faults);
    }
    Ok(())
}

#[test]
fn an_unlikely_value_of_a_later_key_is_kept_with_a_warning() -> Result<()> {
    let doubts = |text: &str| -> Result<_> {
        let mut findings = mps::check(text, None)?;
        findings.retain(|it| it.needs().is_none());
        Ok(brief(&findings))
    };
    for most in ["0", "1", "'unlimited'"] {
        let text = LATER.replace("max_chunks = 3", &format!("max_chunks = {most}"));
        assert_eq!(doubts(&text)?, [""; 0]);
    }
    for (old, new, line) in [
        ("\"short\"", "\"brief\"", "2 warning"),
        ("level = 1", "level = 3", "3 warning"),
        ("\"40\"", "\"140\"", "5 warning"),
        ("depth = 2", "depth = -1", "8 warning"),
        ("sm_partition = \"p\"", "sm_partition = \"q\"", "9 warning"),
        ("\nchunks = 1", "\nchunks = 4", "16 warning"),
        ("max_chunks = 3", "max_chunks = \"many\"", "16 warning"),
    ] {
        let text = LATER.replace(old, new);
        let found = doubts(&text)?;
        assert!(
            matches!(&found[..], [one] if one.starts_with(line)),
            "{new}: {found:?}"
        );
        let mut config: Config = text.parse()?;
        config.servers.entry("new".into()).or_default();
        assert!(config.to_toml()?.contains(new), "{new}");
    }
    assert!(doubts(&LATER.replace("depth = 2", "depth = [2]"))?[0].starts_with("8 fault"));
    Ok(())
}

#[test]
fn a_file_is_held_against_the_gpus_unless_mps_hides_them() -> Result<()> {
    let machine = || Machine::h100().gpus(2);
    let driver = Driver::simulated(&machine())?;
    let uuid = driver.device(1)?.uuid().to_string().to_uppercase();
    // Its 132 SMs hold 16 chunks.
    let text = format!(
        "[servers.a]\nallowed_devices = '0,2'\npinned_memory_limit = '900G'\n\
         [[servers.a.devices]]\nuuid = 'GPU-{uuid}'\nsm_partitions = [\n\
         {{ name = 'p', chunks = 10 }},\n{{ name = 'q', chunks = 6 }},\n{{ name = 'r', chunks = 1 }}]\n\
         [servers.b]\nlocality_domains = true\ndevices = [{{ uuid = 'GPU-ffffffff' }}]"
    );
    assert_eq!(found(&text), [""; 0]);
    assert_eq!(
        brief(&mps::check(&text, Some(&driver))?),
        [
            "2 fault a.allowed_devices '0,2'",
            "3 warning a.pinned_memory_limit '900G'",
            &format!("5 warning a.devices[0].uuid 'GPU-{uuid}'"),
            "9 fault a.devices[0].sm_partitions[2].chunks 1",
            "11 warning b.locality_domains true",
            "12 fault b.devices[0].uuid 'GPU-ffffffff'",
        ]
    );
    let integrated = Driver::simulated(&machine().integrated(true))?;
    let findings = mps::check(&text, Some(&integrated))?;
    assert!(
        findings.iter().all(|it| it.line() != Some(9)),
        "{findings:?}"
    );
    let client = Driver::simulated(&machine().mps(true))?;
    assert_eq!(brief(&mps::check(&text, Some(&client))?), ["warning"]);
    Ok(())
}
