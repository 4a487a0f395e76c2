//! The layouts of CPython's structures, which are the same on x86_64 and aarch64 and, but for one
//! that 3.13 publishes, within a minor version. A test checks them against the headers.

use npusan_common::stack::{Layout, PAGE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    /// The x of 3.x.
    pub minor: u8,
    /// In `_PyRuntime`.
    pub main_interpreter: u16,
    /// In `_PyRuntime`: where it tells `layout.threads`, for a version that does.
    pub published_threads: Option<u16>,
    pub code_first_line: u16,
    /// In a code object that holds its own instructions: where it tells the first that can be run.
    pub code_first_traceable: Option<u16>,
    /// `code_size` is the type's `tp_basicsize`. From 3.11 on, the instructions follow.
    pub layout: Layout,
}

pub const VERSIONS: [Version; 5] = [V3_9, V3_10, V3_11, V3_12, V3_13];

/// In a type object.
pub const TYPE_BASIC_SIZE: u64 = 32;
pub const TYPE_DEALLOC: u64 = 48;
/// In any object.
pub const OBJECT_TYPE: usize = 8;

const V3_9: Version = Version {
    minor: 9,
    main_interpreter: 40,
    published_threads: None,
    code_first_line: 40,
    code_first_traceable: None,
    layout: Layout {
        threads: 8,
        state_pthread: 176,
        state_serial: 256,
        state_frame: 24,
        cframe_frame: Layout::ABSENT,
        frame_size: 108,
        frame_code: 32,
        frame_previous: 24,
        frame_position: 104,
        frame_owner: 0,
        shim_owner: Layout::ABSENT,
        read_below: 0,
        read_at_least: 0,
        code_size: 176,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        ascii_data: 48,
        unicode_data: 72,
        padding: 0,
    },
};

const V3_10: Version =
    Version { minor: 10, layout: Layout { frame_position: 96, ..V3_9.layout }, ..V3_9 };

const V3_11: Version = Version {
    minor: 11,
    main_interpreter: 48,
    published_threads: None,
    code_first_line: 72,
    code_first_traceable: Some(168),
    layout: Layout {
        threads: 16,
        state_pthread: 152,
        state_serial: 240,
        state_frame: 56,
        cframe_frame: 8,
        frame_size: 72,
        frame_code: 32,
        frame_previous: 48,
        frame_position: 56,
        read_below: PAGE as u16 - 1,
        code_size: 184,
        code_name: 120,
        code_file: 112,
        code_lines: 136,
        ..V3_10.layout
    },
};

const V3_12: Version = Version {
    minor: 12,
    code_first_line: 68,
    code_first_traceable: Some(176),
    layout: Layout {
        threads: 72,
        state_pthread: 136,
        state_serial: 224,
        cframe_frame: 0,
        frame_code: 0,
        frame_previous: 8,
        frame_owner: 70,
        shim_owner: 3,
        read_at_least: PAGE as u16,
        code_size: 192,
        ascii_data: 40,
        unicode_data: 56,
        ..V3_11.layout
    },
    ..V3_11
};

const V3_13: Version = Version {
    minor: 13,
    main_interpreter: 640,
    published_threads: Some(72),
    code_first_traceable: Some(184),
    layout: Layout {
        threads: 0,
        state_pthread: 152,
        state_frame: 72,
        cframe_frame: Layout::ABSENT,
        code_size: 200,
        ..V3_12.layout
    },
    ..V3_12
};
