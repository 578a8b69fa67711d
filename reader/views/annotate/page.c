#include "reader/views/annotate/page.h"

#include <stdarg.h>

#include "base/text.h"

#define NARROWEST_WRAP 20

void page_add(struct text_page *page, struct page_row model)
{
	const char *text = buffer_text(&page->draft);
	size_t len = page->draft.failed ? 0 : page->draft.len;

	while (len && text[len - 1] == ' ')
		len--;
	model.text = page->draft.failed ? NULL : arena_text(&page->arena, text, len);
	page->failed |= !model.text || !vec_push(&page->rows, model);
	page->draft.len = 0;
}

void page_printf(struct text_page *page, enum color color, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	buffer_vprintf(&page->draft, format, args);
	va_end(args);
	page_add(page, (struct page_row){ .color = color });
}

void page_wrap(struct text_page *page, enum color color, const char *prefix, const char *text,
	       size_t width)
{
	size_t room = MAX(width - MIN(width, strlen(prefix)), NARROWEST_WRAP);

	while (*text) {
		size_t len = strnlen(text, room + 1);
		const char *space = len > room ? memrchr(text + 1, ' ', room) : NULL;

		/* A word that is too long, such as a path, stays whole. */
		if (len > room)
			len = space ? (size_t)(space - text) : room + strcspn(text + room, " ");
		page_printf(page, color, "%s%.*s", prefix, (int)len, text);
		text += len + strspn(text + len, " ");
	}
}

void page_print(const struct text_page *page, const struct screen *screen)
{
	vec_each (row, &page->rows) {
		if (row->color)
			screen_color(screen, row->color);
		text_put(screen->out, row->text);
		if (row->color)
			screen_color(screen, COLOR_PLAIN);
		fputc('\n', screen->out);
	}
}

void page_free(struct text_page *page)
{
	vec_free(&page->rows);
	buffer_free(&page->draft);
	arena_free(&page->arena);
	page->failed = false;
}
