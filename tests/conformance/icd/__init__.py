"""Faults that are planted below the ICD loader, where a C program meets them too."""

import os
import re
import subprocess
import sys
from pathlib import Path

INTEL = Path(sys.prefix, "lib", "libintelocl.so")

# The faults of faulty.c, each with a check that it turns red.
FAULTS = {
    "callback_gets_no_event": "callback.event_argument",
    "callback_status_is_off": "callback.status_argument[running]",
    "calls_back_twice": "callback.exactly_once[complete]",
    "drops_late_callbacks": "callback.registered_after_complete",
    "has_room_for_50_callbacks": "callback.several_on_one_event[100]",
    "calls_back_at_once": "callback.data_visible_inside[pageable]",
    "failure_completes": "user_event.terminated_does_not_run[kernel]",
    "sets_twice": "user_event.set_only_once",
    "wait_lists_hold_8": "user_event.wide_wait_list[9]",
    "waits_only_for_the_first": "event.wait_blocks[last]",
    "held_commands_run": "event.not_running_while_held",
    "fills_are_writes": "event.tells_its_command[fill]",
    "wait_for_a_marker_hangs": "marker.in_empty_queue[in_order]",
    "barriers_ignore_their_list": "barrier.list_holds_back_later_commands[in_order]",
    "counts_microseconds": "profiling.counts_nanoseconds",
    "finish_only_flushes": "queue.finish_blocks[in_order]",
    "only_one_thread_launches": "threads.hand_over_events",
    "kernels_ignore_other_queues": "graph.matches_model[in_order]",
    "reads_ignore_their_list": "wait_list.orders_memory_access[write]",
    "reads_block": "copy.returns_early[read_pageable]",
    "writes_stop_at_1_mib": "copy.large[write_pinned]",
    "copies_align_their_source": "copy.odd_offsets[device_to_device]",
    "copies_within_a_buffer_fail": "copy.within_one_buffer",
    "patterns_hold_8": "fill.exact_range[16]",
    "pattern_of_16_crashes": "fill.large",
    "maps_align_their_offset": "map.unmap_stores_writes[rw]",
    "rect_drops_a_row": "rect.moves_its_box[copy]",
    "image_fill_starts_at_0": "image.fill_region[2d]",
    "drops_destructors": "destructor.fires_on_last_release[buffer]",
    "compiles_nothing": "compiler.works",
}

# The faults of sequences.c, which are for random programs to find. They need PLANTED_SEQUENCES=1 too.
SEQUENCES = re.findall(r'planted\("(\w+)"\)', Path(__file__).with_name("sequences.c").read_text())


def build_faulty_driver(folder, real_driver):
    source, library = Path(__file__).with_name("faulty.c"), Path(folder, "libfaulty.so")
    command = ["cc", "-shared", "-fPIC", source, "-o", library, f'-DREAL_DRIVER="{real_driver}"']
    subprocess.run(command, check=True)
    return library


def build_program(source, *options):
    subprocess.run(
        ["cc", *options, source, "-o", source.with_suffix(".exe"), "-lOpenCL", "-lpthread"], check=True
    )
    return source.with_suffix(".exe").absolute()


def run_program(program, driver, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    environment |= {"OCL_ICD_VENDORS": str(driver), **variables}
    return subprocess.run(
        [program], env=environment, capture_output=True, text=True, errors="replace", timeout=120
    )
