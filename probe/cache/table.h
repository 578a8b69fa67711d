/* The cache's folder, and the text that all its files are made of. spec/probe-cache.md has both. */
#pragma once

#include "base/cursor.h"
#include "dso/store/store.h"

#define PROBE_FOLDER "probes"

/* Waits for other writers, and gives a descriptor to close when done; -1 on failure. */
int table_lock(const struct store *store, struct error *err);

enum table_state {
	TABLE_MISSING,
	TABLE_SOUND,
	TABLE_DAMAGED, /* its lines can be taken all the same */
	TABLE_NEWER,   /* of a version that we do not know */
};

struct cache_table {
	struct path path;
	enum table_state state;
	struct buffer bytes;
	size_t next;
	size_t line_len; /* of the last that was taken, which may have a NUL in it */
};

/* A sealed table is one that ends in a checksum of the whole. */
bool table_read(struct cache_table *table, const struct store *store, const char *name,
		bool is_sealed, struct error *err);
/* The next line, with a NUL in place of its newline; NULL at the end. */
char *table_line(struct cache_table *table);
void table_free(struct cache_table *table);
/* Takes a line's next field, undoing its escapes in place. Past the last, fields are empty. */
char *table_take_field(char **line);
uint64_t table_take_number(char **line);

void table_begin(struct buffer *out, const char *name);
/* These write a tab, then the field. */
void table_put_field(struct buffer *out, const char *text);
void table_put_number(struct buffer *out, uint64_t number);
/* Replaces the file in one step. Only what is not sealed, and so is precious, is synced. */
bool table_write(struct buffer *out, const struct store *store, const char *name, bool is_sealed,
		 struct error *err);
void table_remove(const struct store *store, const char *name);

struct table_checksum {
	char text[9];
};

struct table_checksum table_checksum(const void *data, size_t size);

/* A word that changes whenever a file does. The empty one stands for no version at all. */
struct file_version {
	char text[72];
};

struct file_version file_version_of(const struct stat *status);
bool file_version_holds(const char *version, const char *path);
