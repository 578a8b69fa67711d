/*
 * The whole terminal, as lines of text and keys. This is all that knows of curses, which is loaded
 * when it is needed. The terminal is put back on every way out that a process can see coming.
 */
#pragma once

#include "base/error.h"

/* A key that types a character is its byte, or several keys if it has several. */
enum tui_key {
	TUI_NO_KEY = 0,
	TUI_RESIZED = 0x1000,
	TUI_HUNG_UP,
	TUI_UP,
	TUI_DOWN,
	TUI_LEFT,
	TUI_RIGHT,
	TUI_PAGE_UP,
	TUI_PAGE_DOWN,
	TUI_HOME,
	TUI_END,
	TUI_ENTER,
	TUI_BACKSPACE,
	TUI_BACK_TAB,
	TUI_OTHER_KEY,
};

#define TUI_CONTROL(letter) ((letter) - '@')
#define TUI_ESCAPE TUI_CONTROL('[')

enum tui_style {
	TUI_PLAIN,
	TUI_BOLD,
	TUI_DIM,
	TUI_REVERSE,
};

/* Whether tui_open() would work. It must come first, and before any thread is started. */
bool tui_check(struct error *err);
/* Draws on standard output. Signals that have a handler already are left to it. */
bool tui_open(struct error *err);
/* Does nothing unless it is open. */
void tui_close(void);

size_t tui_height(void);
size_t tui_width(void);
void tui_clear(void);
/* Draws up to a newline or the end, as much as fits. What cannot be printed becomes '?'. */
void tui_put_line(size_t row, enum tui_style style, const char *text);
/* With `anew`, it mends what others have written on the terminal. */
void tui_show(bool anew);
/* TUI_NO_KEY if the time is over, or a signal came. */
int tui_wait_for_key(int timeout_ms);
