//! Copies to and from a peer by the copy engines.

use cuda_134::layout::Rows;
use cuda_134::{Endpoint, Operation, Transport};
use harness::{mentions, portable};

use crate::rig::gb200;

#[portable]
fn copies_are_fenced_against_the_fabric_at_both_ends() {
    portable::pair(gb200(), |_, a, b| {
        let (near, far) = (Endpoint::<u8>::new(&a, 6)?, Endpoint::<u8>::new(&b, 6)?);
        let (fabric, mapped) = (far.connect(&a)?, far.connect_with(&a, Transport::Mapped)?);
        let (stream, other) = (a.stream()?, b.stream()?);
        stream.put(stream.upload(b"abcdef")?, &fabric)?;
        stream.copy_to_peer(stream.upload(b"XY")?, mapped.slice(1..3)?)?;
        stream.put(stream.upload(b"Z")?, fabric.slice(2..3)?)?;
        stream.copy_from_peer(mapped.slice(1..)?, near.local().slice(..5)?)?;
        other.wait_for(&stream)?;
        let back = b.alloc::<u8>(6)?;
        other.get(near.connect(&b)?, &back)?;
        assert_eq!(other.download(&back)?, b"XZdef\0");
        Ok(())
    });
}

#[portable]
fn what_the_engines_cannot_copy_is_refused_before_the_driver_hears_of_it() {
    portable::pair(gb200(), |node, a, b| {
        let (far, stream) = (Endpoint::<u8>::new(&b, 4)?, a.stream()?);
        let (mapped, own) = (far.connect_with(&a, Transport::Mapped)?, far.connect(&b)?);
        let (data, pinned) = (a.alloc::<u8>(4)?, a.alloc_pinned::<u8>(4)?);
        assert_fails!(
            stream.copy_from_peer(&mapped, &pinned) => Unsupported { reason: mentions(&["pinned"]) }
        );
        assert_fails!(
            stream.copy_to_peer(data.slice(1..)?, &mapped)
            => LengthMismatch { operation: Operation::Copy, source_len: 3, destination_len: 4 }
        );
        assert_fails!(
            stream.copy_from_peer(mapped.slice(1..)?, &data)
            => LengthMismatch { operation: Operation::Copy, source_len: 3, destination_len: 4 }
        );
        if a != b {
            assert_fails!(
                stream.copy_to_peer(&data, &own)
                => WrongDevice { operation: Operation::Copy, stream: 0, operand: b.ordinal() }
            );
            assert_fails!(
                stream.copy_to_peer(far.local(), &mapped)
                => WrongDevice { operation: Operation::Copy, stream: 0, operand: b.ordinal() }
            );
        }
        assert_fails!(
            b.stream()?.copy_to_peer(far.local(), &own) => Overlap { bytes: 4, distance: 0 }
        );
        stream.copy_to_peer(data.slice(..0)?, mapped.slice(4..)?)?;
        node.assert_calls_to("cuMemcpyAsync", 0);
        Ok(())
    });
}

#[portable]
fn the_engines_copy_blocks_of_one_shape_or_to_and_from_a_packed_one() {
    portable::pair(gb200(), |_, a, b| {
        let (inbox, stream) = (Endpoint::<u16>::new(&b, 12)?, a.stream()?);
        let peer = inbox.connect_with(&a, Transport::Mapped)?;
        let (grid, back) = (stream.upload(&Vec::from_iter(1..=20))?, a.alloc(12)?);
        let (block, spaced) = (
            Rows::new(2, 2, 4).planes(2, 10),
            Rows::new(2, 2, 3).planes(2, 6),
        );

        stream.copy_strided_to_peer(grid.slice(1..)?, block, &peer, spaced)?;
        stream.copy_from_peer(&peer, &back)?;
        assert_eq!(
            stream.download(&back)?,
            [2, 3, 0, 6, 7, 0, 12, 13, 0, 16, 17, 0]
        );
        stream.copy_strided_from_peer(&peer, spaced, &back, spaced.packed())?;
        assert_eq!(
            stream.download(&back)?,
            [2, 3, 6, 7, 12, 13, 16, 17, 0, 16, 17, 0]
        );

        let (column, nothing) = (Rows::new(4, 1, 3), Rows::new(0, 1, 3));
        stream.copy_strided_to_peer(&grid, column.packed(), peer.slice(2..)?, column)?;
        stream.copy_strided_to_peer(&grid, nothing, &peer, nothing)?;
        assert_fails!(
            stream.copy_strided_to_peer(&grid, Rows::new(2, 2, 3), &peer, column)
            => Unsupported { reason: mentions(&["[1, 2, 2]", "[1, 4, 1]"]) }
        );
        assert_fails!(
            stream.copy_strided_to_peer(&grid, Rows::new(4, 1, 0), &peer, column)
            => RowsOverlap { pitch: 0, span: 1 }
        );
        assert_fails!(stream.copy_strided_to_peer(&grid, block, &peer, block) => OutOfRange);
        stream.synchronize()?;
        let found = b.stream()?.download(inbox.local())?;
        assert_eq!(found, [2, 3, 1, 6, 7, 2, 12, 13, 3, 16, 17, 4]);
        Ok(())
    });
}

#[portable]
fn planes_that_continue_each_others_rows_are_one_call() {
    portable::pair(gb200(), |node, a, b| {
        let (inbox, stream) = (Endpoint::<u8>::new(&b, 6)?, a.stream()?);
        let peer = inbox.connect_with(&a, Transport::Mapped)?;
        let (grid, face) = (
            stream.upload(b"a.b.c.d.e.f.")?,
            Rows::new(2, 1, 2).planes(3, 4),
        );
        assert_fails!(
            stream.copy_strided_to_peer(&grid, face, &peer, Rows::new(1, 5, 0))
            => LengthMismatch { operation: Operation::Copy }
        );
        stream.copy_strided_to_peer(&grid, face, &peer, face.packed())?;
        stream.synchronize()?;
        node.assert_calls_to("cuMemcpy2DAsync", 1);
        assert_eq!(b.stream()?.download(inbox.local())?, b"abcdef");
        Ok(())
    });
}

#[portable]
fn rows_may_lie_further_apart_than_the_drivers_largest_pitch() {
    portable::pair(gb200(), |_, a, b| {
        let (inbox, stream) = (Endpoint::<u8>::new(&b, 4)?, a.stream()?);
        let peer = inbox.connect_with(&a, Transport::Mapped)?;
        let (grid, rows) = (a.alloc::<u8>((1 << 31) + 2)?, Rows::new(2, 2, 1 << 31));
        stream.upload_into(b"ab", grid.slice(..2)?)?;
        stream.upload_into(b"cd", grid.slice(1 << 31..)?)?;
        stream.copy_strided_to_peer(&grid, rows, &peer, rows.packed())?;
        stream.synchronize()?;
        assert_eq!(b.stream()?.download(inbox.local())?, b"abcd");
        Ok(())
    });
}
