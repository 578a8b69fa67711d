#include "probe/cache/saved.h"

#define SAVED "saved"
#define CHECKSUM_FIELD (sizeof(struct table_checksum)) /* a tab and the digits */

/* A probe at a wrong offset would break the program that it is put in. */
static bool is_intact(const char *line, size_t len)
{
	size_t body = len - CHECKSUM_FIELD;

	return len > CHECKSUM_FIELD && line[body] == '\t' &&
	       streq(line + body + 1, table_checksum(line, body).text);
}

/* False for a type of line that we do not know. */
static bool parse_probe(struct saved_probe *probe, char *line)
{
	struct probe_site *site = &probe->site;
	const char *type = table_take_field(&line);

	for (site->kind = PROBE_UPROBE; !streq(type, probe_kind_name(site->kind)); site->kind++)
		if (site->kind == PROBE_KRETPROBE)
			return false;
	site->provider = table_take_field(&line);
	site->name = table_take_field(&line);
	site->path = table_take_field(&line);
	if (!cookie_parse(table_take_field(&line), &site->build_id))
		site->build_id.len = 0;
	probe->size = table_take_number(&line);
	probe->mtime_ns = table_take_number(&line);
	site->address = table_take_number(&line);
	site->offset = table_take_number(&line);
	probe->place = table_take_field(&line);
	site->arguments = table_take_field(&line);
	return true;
}

bool saved_read(struct saved_probes *saved, const struct store *store,
		const struct listener *listener, struct error *err)
{
	size_t damaged = 0;

	if (!table_read(&saved->table, store, SAVED, false, err))
		return false;
	if (saved->table.state == TABLE_NEWER)
		return fail(err, "%s needs a later release of tr", saved->table.path.text);
	for (const char *line; (line = table_line(&saved->table));) {
		size_t len = saved->table.line_len;
		struct saved_probe probe = { .line = cursor_over(line, len) };
		bool is_sound = is_intact(line, len);
		char *copy = arena_text(&saved->arena, line, is_sound ? len - CHECKSUM_FIELD : 0);

		if (!copy)
			return fail_memory(err);
		if (!len)
			continue;
		damaged += !is_sound;
		if (!parse_probe(&probe, copy)) {
			buffer_bytes(&saved->others, line, len);
			buffer_printf(&saved->others, "\n");
		} else if (!vec_push(saved, probe)) {
			return fail_memory(err);
		}
	}
	if (damaged)
		tell_warning(listener,
			     "%s has %zu damaged line%s, kept but not used; add the probes "
			     "again, and delete such lines with an editor",
			     saved->table.path.text, damaged, plural(damaged));
	return !saved->others.failed || fail_memory(err);
}

static void put_probe(struct buffer *out, const struct saved_probe *probe)
{
	const struct probe_site *site = &probe->site;
	size_t start = out->len;

	buffer_printf(out, "%s", probe_kind_name(site->kind));
	table_put_field(out, site->provider);
	table_put_field(out, site->name);
	table_put_field(out, site->path);
	table_put_field(out, cookie_hex(&site->build_id).text);
	table_put_number(out, probe->size);
	table_put_number(out, probe->mtime_ns);
	table_put_number(out, site->address);
	table_put_number(out, site->offset);
	table_put_field(out, probe->place);
	table_put_field(out, site->arguments);
	if (!out->failed)
		table_put_field(out, table_checksum(out->at + start, out->len - start).text);
}

bool saved_write(const struct saved_probes *saved, const struct store *store, struct error *err)
{
	AUTO(buffer_free) struct buffer out = {};

	table_begin(&out, SAVED);
	vec_each (probe, saved) {
		if (probe->line.left)
			buffer_bytes(&out, probe->line.at, probe->line.left);
		else
			put_probe(&out, probe);
		buffer_printf(&out, "\n");
	}
	buffer_bytes(&out, saved->others.at, saved->others.len);
	return table_write(&out, store, SAVED, false, err);
}

void saved_free(struct saved_probes *saved)
{
	vec_free(saved);
	buffer_free(&saved->others);
	table_free(&saved->table);
	arena_free(&saved->arena);
}

/* A function's entry is found by name in any kernel; an offset into it holds for one build. */
static bool fits_kernel(const struct probe_site *site)
{
	struct cookie id;

	if (!site->offset)
		return true;
	id = kernel_build_id(probe_module(site->path).text);
	return id.len && cookie_equal(&id, &site->build_id);
}

bool saved_fits(const struct saved_probe *probe, const char *path, bool *lacks_memory)
{
	AUTO(probed_file_close) struct probed_file file = { .fd = -1 };
	struct error why;
	struct stat status;
	struct path real;

	if (probe_is_kernel(probe->site.kind))
		return fits_kernel(&probe->site);
	if (!probe->site.build_id.len)
		return realpath(path, real.text) && streq(real.text, probe->site.path) &&
		       stat(path, &status) == 0 && (uint64_t)status.st_size == probe->size &&
		       (uint64_t)timespec_ns(status.st_mtim) == probe->mtime_ns;
	if (!probed_file_open(&file, path, &why)) {
		*lacks_memory |= why.is_memory;
		return false;
	}
	return cookie_equal(&file.elf.build_id, &probe->site.build_id) &&
	       elf_file_has_code(&file.elf);
}
