#include "probe/cache/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/caller.h"
#include "base/draft.h"
#include "dso/elf/hash.h"

#define MAGIC "tr-probe-cache"
#define UTF8_BOM "\xef\xbb\xbf"
#define FORMAT_VERSION 1
#define SEAL_SIZE (sizeof("end\t01234567\n") - 1)

int table_lock(const struct store *store, struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	struct path path = store_path(store, PROBE_FOLDER, "lock");
	AUTO_CLOSE int fd = -1;

	if (!store_prepare(store, PROBE_FOLDER, err))
		return -1;
	fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
		return take_fd(&fd);
	error_set_errno(err, "cannot lock %s", path.text);
	return -1;
}

struct table_checksum table_checksum(const void *data, size_t size)
{
	struct cookie hash = hash_bytes(data, size);
	struct table_checksum sum = { .text = "" };

	memcpy(sum.text, cookie_hex(&hash).text, sizeof(sum.text) - 1);
	return sum;
}

static bool take_seal(struct buffer *bytes)
{
	size_t len = bytes->len - SEAL_SIZE;

	if (bytes->len < SEAL_SIZE ||
	    !streq((char *)bytes->at + len,
		   path_printf("end\t%s\n", table_checksum(bytes->at, len).text).text))
		return false;
	bytes->len = len;
	return true;
}

/* Undoes what an editor may have done: a byte order mark, and a CR or spaces at a line's end. */
static void normalize_text(struct buffer *bytes)
{
	const char *from = (char *)bytes->at, *end = from + bytes->len;
	size_t kept = 0; /* the length without what would trail a line */

	from += starts_with(from, UTF8_BOM) ? strlen(UTF8_BOM) : 0;
	for (bytes->len = 0; from < end; from++) {
		if (*from == '\n')
			bytes->len = kept;
		bytes->at[bytes->len++] = *from;
		if (*from != '\r' && *from != ' ')
			kept = bytes->len;
	}
	bytes->len = kept;
	bytes->at[kept] = '\0';
}

static enum table_state take_heading(struct cache_table *table, const char *name)
{
	struct path start = path_printf(MAGIC "\t%s\t", name);
	const char *text = (char *)table->bytes.at;
	unsigned long version;
	char *end;

	if (!starts_with(text, start.text))
		return TABLE_DAMAGED;
	version = strtoul(text + strlen(start.text), &end, 10);
	if ((*end && *end != '\n') || !version)
		return TABLE_DAMAGED;
	table->next = end + 1 - text;
	return version > FORMAT_VERSION ? TABLE_NEWER : TABLE_SOUND;
}

bool table_read(struct cache_table *table, const struct store *store, const char *name,
		bool is_sealed, struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	AUTO_CLOSE int fd = -1;
	struct stat status;

	*table = (struct cache_table){ .path = store_path(store, PROBE_FOLDER, name) };
	fd = open_regular(table->path.text);
	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
		return true;
	if (fd < 0 || fstat(fd, &status) != 0)
		return fail_errno(err, "cannot open %s", table->path.text);
	if (!buffer_room(&table->bytes, status.st_size + 1))
		return fail_memory(err);
	if (!read_at(fd, table->bytes.at, status.st_size, 0))
		return fail_errno(err, "cannot read %s", table->path.text);
	table->bytes.len = status.st_size;
	table->bytes.at[table->bytes.len] = '\0';
	if (!is_sealed)
		normalize_text(&table->bytes);
	table->state = take_heading(table, name);
	if (table->state == TABLE_SOUND && is_sealed && !take_seal(&table->bytes))
		table->state = TABLE_DAMAGED;
	return true;
}

char *table_line(struct cache_table *table)
{
	char *line, *end;

	if (table->next >= table->bytes.len)
		return NULL;
	line = (char *)table->bytes.at + table->next;
	end = memchr(line, '\n', table->bytes.len - table->next);
	table->line_len = end ? (size_t)(end - line) : table->bytes.len - table->next;
	line[table->line_len] = '\0';
	table->next += table->line_len + 1;
	return line;
}

void table_free(struct cache_table *table)
{
	buffer_free(&table->bytes);
}

char *table_take_field(char **line)
{
	char *field = *line, *end = strchrnul(field, '\t'), *to;

	*line = *end ? end + 1 : end;
	*end = '\0';
	to = strchrnul(field, '\\');
	for (const char *from = to; *from; from++, to++) {
		bool is_escape = *from == '\\' && from[1];

		from += is_escape;
		*to = *from;
		if (is_escape && (*from == 't' || *from == 'n'))
			*to = *from == 't' ? '\t' : '\n';
	}
	*to = '\0';
	return field;
}

uint64_t table_take_number(char **line)
{
	return strtoull(table_take_field(line), NULL, 16);
}

void table_begin(struct buffer *out, const char *name)
{
	buffer_printf(out, MAGIC "\t%s\t%d\n", name, FORMAT_VERSION);
}

void table_put_field(struct buffer *out, const char *text)
{
	buffer_bytes(out, "\t", 1);
	for (size_t len;; text += len + 1) {
		len = strcspn(text, "\t\n\\");
		buffer_bytes(out, text, len);
		if (!text[len])
			return;
		buffer_bytes(out,
			     text[len] == '\t' ? "\\t" :
			     text[len] == '\n' ? "\\n" :
						 "\\\\",
			     2);
	}
}

void table_put_number(struct buffer *out, uint64_t number)
{
	buffer_printf(out, "\t%" PRIx64, number);
}

bool table_write(struct buffer *out, const struct store *store, const char *name, bool is_sealed,
		 struct error *err)
{
	AS_CALLER_IF(store->is_callers);
	struct path folder = store_path(store, PROBE_FOLDER, "");
	struct path path = store_path(store, PROBE_FOLDER, name);
	AUTO(draft_close) struct draft draft = DRAFT_INIT;
	struct stat status;

	if (is_sealed && !out->failed)
		buffer_printf(out, "end\t%s\n", table_checksum(out->at, out->len).text);
	if (out->failed)
		return fail_memory(err);
	/* Whoever may read the folder may read its files: that is how one is made system-wide. */
	if (stat(folder.text, &status) == 0 && draft_open(&draft, folder.text) &&
	    fchmod(draft.fd, status.st_mode & 0644) == 0 &&
	    write_all(draft.fd, out->at, out->len) && (is_sealed || fsync(draft.fd) == 0) &&
	    draft_publish(&draft, path.text))
		return true;
	return fail_errno(err, "cannot write %s", path.text);
}

void table_remove(const struct store *store, const char *name)
{
	AS_CALLER_IF(store->is_callers);

	unlink(store_path(store, PROBE_FOLDER, name).text);
}

/* The device is left out, since its number may differ from one boot to the next. */
struct file_version file_version_of(const struct stat *status)
{
	struct file_version version;

	snprintf(version.text, sizeof(version.text), "%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64,
		 (uint64_t)status->st_ino, (uint64_t)status->st_size,
		 (uint64_t)timespec_ns(status->st_mtim), (uint64_t)timespec_ns(status->st_ctim));
	return version;
}

bool file_version_holds(const char *version, const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && streq(version, file_version_of(&status).text);
}
