#include "reader/views/screen.h"

#include <stdarg.h>

#include "base/text.h"

void screen_color(const struct screen *screen, enum color color)
{
	static const char *const codes[] = { "", "1", "2", "31", "32", "33" };

	if (screen->has_color)
		fprintf(screen->out, "\033[%sm", codes[color]);
}

void screen_printf(const struct screen *screen, enum color color, const char *format, ...)
{
	va_list args;

	if (color)
		screen_color(screen, color);
	va_start(args, format);
	vfprintf(screen->out, format, args);
	va_end(args);
	if (color)
		screen_color(screen, COLOR_PLAIN);
}

void screen_command(const struct screen *screen, const struct trace *trace)
{
	vec_each (word, &trace->command.argv) {
		if (word != trace->command.argv.at)
			fputc(' ', screen->out);
		text_put_shell(screen->out, *word);
	}
}

static void put_header_line(void *context, const char *text)
{
	const struct screen *screen = context;

	screen_color(screen, COLOR_YELLOW);
	fputs("# ", screen->out);
	text_put(screen->out, text);
	screen_color(screen, COLOR_PLAIN);
	fputc('\n', screen->out);
}

struct listener screen_as_listener(const struct screen *screen)
{
	return (struct listener){ .warning = put_header_line, .context = (void *)screen };
}
