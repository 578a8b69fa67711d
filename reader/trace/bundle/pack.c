#include "reader/trace/bundle/pack.h"

#include <ctype.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/parking.h"
#include "dso/elf/hash.h"
#include "reader/trace/bundle/tar.h"

#define BLOCK (64 * KIB)
#define LONGEST_BASE_NAME 60

void packer_free(struct packer *packer)
{
	vec_each (fd, &packer->fds)
		parked_close(fd);
	vec_free(&packer->fds);
	vec_free(&packer->sources);
	map_free(&packer->by_content);
	manifest_free(&packer->manifest);
}

/* Whatever a path held, its member's name is one that plain tar can safely unpack. */
static const char *member_name(struct packer *packer, const struct member *member)
{
	static const char *const folders[] = { "traces", "files", "sources" };
	char *name = arena_printf(&packer->manifest.arena, "%s/%s/%.*s", folders[member->kind],
				  cookie_hex(&member->content).text, LONGEST_BASE_NAME,
				  path_base(member->origin));
	char *base = name ? (char *)path_base(name) : NULL;

	for (char *at = base; at && *at; at++)
		if (!isalnum((unsigned char)*at) && (at == base || !strchr("+-.", *at)))
			*at = '_';
	return base && !*base ? arena_printf(&packer->manifest.arena, "%s_", name) : name;
}

/* A binary is the same member wherever it came from. */
static XXH128_hash_t member_key(const struct member *member)
{
	const char *origin = member->kind == MEMBER_FILE ? "" : member->origin;

	return XXH3_128bits_withSeed(member->content.bytes, member->content.len,
				     XXH3_64bits_withSeed(origin, strlen(origin), member->kind));
}

static struct member *find_member(const struct packer *packer, const struct member *like)
{
	XXH128_hash_t key = member_key(like);
	size_t number = map_get(&packer->by_content, key.high64, key.low64);

	return number ? &packer->manifest.members.at[number - 1] : NULL;
}

static bool index_last_member(struct packer *packer)
{
	XXH128_hash_t key = member_key(vec_last(&packer->manifest.members));

	return map_put(&packer->by_content, key.high64, key.low64, packer->manifest.members.len);
}

static bool add_key(struct packer *packer, struct member *member, const char *key)
{
	vec_each (known, &member->keys)
		if (streq(*known, key))
			return true;
	return !*key ||
	       ((key = arena_string(&packer->manifest.arena, key)) && vec_push(&member->keys, key));
}

bool packer_add(struct packer *packer, enum member_kind kind, int fd, const char *origin,
		const char *key, struct error *err)
{
	struct member member = { .kind = kind,
				 .origin = arena_string(&packer->manifest.arena, origin) };
	AUTO_CLOSE int copy = parked_open(fd);
	struct member *known;
	struct stat status;

	if (copy < 0 || fstat(copy, &status) != 0 || !hash_content(copy, &member.content))
		return fail_errno(err, "cannot read %s", origin);
	if (!member.origin)
		return fail_memory(err);
	known = find_member(packer, &member);
	if (known)
		return add_key(packer, known, key) || fail_memory(err);
	member.size = status.st_size;
	member.name = member_name(packer, &member);
	if (!member.name || !vec_reserve(&packer->fds, packer->fds.len + 1) ||
	    !vec_push(&packer->manifest.members, member))
		return fail_memory(err);
	packer->fds.at[packer->fds.len++] = park(take_fd(&copy));
	return (index_last_member(packer) &&
		add_key(packer, vec_last(&packer->manifest.members), key)) ||
	       fail_memory(err);
}

static bool write_header(const struct tar *tar, const char *name, uint64_t size,
			 struct timespec mtime, struct error *err)
{
	struct archive_entry *entry = tar->archive_entry_new();
	int result;

	if (!entry)
		return fail_memory(err);
	tar->archive_entry_set_pathname(entry, name);
	tar->archive_entry_set_mode(entry, AE_IFREG | 0644);
	tar->archive_entry_set_size(entry, (int64_t)size);
	tar->archive_entry_set_mtime(entry, mtime.tv_sec, mtime.tv_nsec);
	result = tar->archive_write_header(tar->archive, entry);
	tar->archive_entry_free(entry);
	return result >= ARCHIVE_WARN || tar_fail(tar, err);
}

static bool write_data(const struct tar *tar, const void *data, size_t size, struct error *err)
{
	return tar->archive_write_data(tar->archive, data, size) == (ssize_t)size ||
	       tar_fail(tar, err);
}

static bool write_member(const struct tar *tar, const struct member *member, int ticket,
			 struct error *err)
{
	AUTO_CLOSE int fd = parked_open(ticket);
	char block[BLOCK];
	struct cookie content;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return fail_errno(err, "cannot read %s", member->origin);
	if (!write_header(tar, member->name, member->size, status.st_mtim, err))
		return false;
	for (uint64_t done = 0; done < member->size; done += BLOCK) {
		size_t part = MIN(member->size - done, BLOCK);

		if (!read_at(fd, block, part, done))
			return fail_errno(err, "cannot read %s", member->origin);
		if (!write_data(tar, block, part, err))
			return false;
	}
	return (hash_content(fd, &content) && cookie_equal(&content, &member->content)) ||
	       fail(err, "%s changed while it was being archived", member->origin);
}

/* Traces come first, so that a bundle which is cut short still has them. */
static bool write_members(const struct packer *packer, const struct tar *tar,
			  const struct listener *listener, struct error *err)
{
	for (enum member_kind kind = MEMBER_TRACE; kind < MEMBER_UNKNOWN; kind++) {
		for (size_t i = 0; i < packer->fds.len; i++) {
			const struct member *member = &packer->manifest.members.at[i];

			if (member->kind != kind)
				continue;
			tell_progress(listener, "packing %s", member->origin);
			if (!write_member(tar, member, packer->fds.at[i], err))
				return false;
		}
	}
	tell_progress_done(listener);
	return true;
}

bool packer_write(const struct packer *packer, int fd, const struct listener *listener,
		  struct error *err)
{
	AUTO(buffer_free) struct buffer manifest = {};
	AUTO(tar_free) struct tar tar = {};

	if (!tar_load(&tar, err))
		return false;
	manifest_print(&packer->manifest, &manifest);
	tar.archive = tar.archive_write_new();
	if (!tar.archive || manifest.failed)
		return fail_memory(err);
	if (manifest.len > MANIFEST_MAX_SIZE)
		return fail(err, "there are too many files for one bundle");
	if (tar.archive_write_add_filter_zstd(tar.archive) != ARCHIVE_OK ||
	    tar.archive_write_set_format_pax(tar.archive) != ARCHIVE_OK ||
	    tar.archive_write_set_bytes_in_last_block(tar.archive, 1) != ARCHIVE_OK ||
	    tar.archive_write_open_fd(tar.archive, fd) != ARCHIVE_OK)
		return tar_fail(&tar, err);
	return write_header(&tar, MANIFEST_NAME, manifest.len,
			    (struct timespec){ .tv_sec = time(NULL) }, err) &&
	       write_data(&tar, manifest.at, manifest.len, err) &&
	       write_members(packer, &tar, listener, err) &&
	       (tar.archive_write_close(tar.archive) == ARCHIVE_OK || tar_fail(&tar, err));
}
