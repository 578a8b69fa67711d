/* Messages, progress, colour and the pager. */
#pragma once

#include "reader/views/screen.h"

/* One message on standard error, behind "tr: ". */
void say(const char *format, ...) PRINTF(1, 2);
/* Says the error, and gives `status`. */
int say_failure(const struct error *err, int status);

/* Warnings go to standard error. So does progress, if that is a terminal. */
extern const struct listener terminal_listener;

enum color_choice {
	COLOR_AUTO,
	COLOR_ALWAYS,
	COLOR_NEVER,
};

struct display_options {
	enum color_choice color;
	bool no_pager;
};

/* Standard output. Text for people is coloured and paged, if that is a terminal. */
struct screen display_open(const struct display_options *options, bool is_for_people);
/* Waits for the pager. */
void display_close(struct screen *screen);
