//! What must hold for any input. The fuzz targets and `tests/damage.rs` both check it.

use cuda_134::sim::Machine;
use cuda_134::{Device, Driver, ErrorKind, Ticket, TicketFault};

thread_local! {
    static DEVICE: Device = Driver::simulated(&Machine::rubin().gpus(1))
        .and_then(|driver| driver.device(0))
        .unwrap();
}

/// What a refusal says if it is about the start of the text, or about all of it.
const PLACES_WITHOUT_A_LINE: [&str; 4] = [
    "PTX starts with",
    "a NUL at byte",
    "the module is PTX",
    "the module is for sm_",
];

/// Loads `text` on the simulator, or gives the refusal.
///
/// # Panics
///
/// If the refusal has no place, or names a line that the text lacks.
pub fn load_ptx(text: &str) -> Result<(), String> {
    let Err(error) = DEVICE.with(|device| device.load_ptx(text).map(drop)) else {
        return Ok(());
    };
    let message = error.to_string();
    assert!(
        matches!(error.kind(), ErrorKind::Module { .. }),
        "{message}"
    );
    let has_place = match line_of(&message) {
        Some(line) => (1..=text.split('\n').count()).contains(&line),
        None => PLACES_WITHOUT_A_LINE
            .iter()
            .any(|place| message.contains(place)),
    };
    assert!(has_place, "no place in the text: {message}");
    Err(message)
}

/// The line that a refusal of PTX names.
pub fn line_of(message: &str) -> Option<usize> {
    let (_, rest) = message.split_once("PTX line ")?;
    rest.split_once(':')?.0.parse().ok()
}

/// Decodes `bytes`, or gives what is wrong with them.
///
/// # Panics
///
/// If the ticket is not one that encodes to exactly these bytes, or its elements fit no memory.
pub fn decode_ticket(bytes: &[u8]) -> Result<(), TicketFault> {
    let ticket = Ticket::from_bytes(bytes).map_err(|error| match error.kind() {
        ErrorKind::Ticket(fault) => *fault,
        other => panic!("not a fault of the ticket: {other}"),
    })?;
    assert_eq!(ticket.to_bytes(), bytes, "a byte was ignored");
    assert!(ticket.len().checked_mul(ticket.element_size()).is_some());
    Ok(())
}

/// `body` and its checksum, so that damage gets past that to the fields.
pub fn with_checksum(body: &[u8]) -> Vec<u8> {
    [body, &crc32fast::hash(body).to_le_bytes()].concat()
}
