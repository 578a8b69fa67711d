/* The part of aarch64's arch that follows a prologue or an epilogue. */
#pragma once

#include "dso/arch/arch.h"

bool aarch64_trace_frame(const struct code_window *window, bool is_unbuilt,
			 struct frame_layout *layout);
