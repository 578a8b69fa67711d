/*
 * What python_walk() writes: a head, then items from the innermost frame outward, each aligned to
 * 4. An item refers to an earlier one by its offset in the copy, so what repeats is stored once.
 */
#pragma once

#include "base/util.h"

enum python_copy_flag {
	/* There are further frames, which did not fit or could not be read. */
	PYTHON_COPY_IS_CUT = 1,
	PYTHON_COPY_WAITS_FOR_GIL = 2,
};

struct python_copy_head {
	uint16_t flags;
	uint16_t minor;
};

enum python_item_kind {
	PYTHON_ITEM_TEXT = 1, /* `value` characters follow, of `width` bytes each */
	PYTHON_ITEM_FRAME,    /* a struct python_frame_item */
	PYTHON_ITEM_REPEAT,   /* a frame like that at `value` */
	/* The frames since the last such item are run by one call of the evaluation loop. */
	PYTHON_ITEM_LOOP,
	/* The same, and 8 bytes follow: an address in that call's frame on the native stack. */
	PYTHON_ITEM_LOOP_AT,
};

struct python_item {
	uint8_t kind, width;
	uint16_t value;
};

struct python_frame_item {
	struct python_item item;
	uint16_t name, file;	   /* 0 if it could not be read */
	uint32_t first_line, line; /* 0 if there is none */
};
