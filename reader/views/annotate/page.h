/*
 * Lines of text for people, to be printed or browsed. The text is raw, and may come from any file:
 * whoever shows it escapes it. Running out of memory is sticky.
 */
#pragma once

#include "reader/profile/profile.h"
#include "reader/views/screen.h"

struct page_row {
	const char *text;
	enum color color;
	const struct function *function; /* that the row leads to, or NULL */
	uint64_t weight;		 /* of the samples that it shows */
};

/* A zeroed page is empty. */
struct text_page {
	VEC(struct page_row) rows;
	struct buffer draft; /* the text of the next row */
	struct arena arena;
	bool failed;
};

/* Ends the draft as a row. Its other members are taken from `model`. */
void page_add(struct text_page *page, struct page_row model);
/* Appends to the draft, and ends it. */
void page_printf(struct text_page *page, enum color color, const char *format, ...) PRINTF(3, 4);
/* A sentence, broken at spaces into as many rows as it takes, each behind `prefix`. */
void page_wrap(struct text_page *page, enum color color, const char *prefix, const char *text,
	       size_t width);
void page_print(const struct text_page *page, const struct screen *screen);
void page_free(struct text_page *page);
