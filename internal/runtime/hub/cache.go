package hub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/textfile"
)

const (
	lockPoll    = 100 * time.Millisecond
	maxRefBytes = 1 << 10
)

// cache is one model's part of huggingface_hub's cache:
//
//	models--org--name/blobs/ETAG             a file's content
//	models--org--name/snapshots/COMMIT/FILE  a link to its blob
//	models--org--name/.no_exist/COMMIT/FILE  empty: the commit has no such file
//	models--org--name/refs/REVISION          the commit of a branch or tag
//	.locks/models--org--name/ETAG.lock       held while a blob is written
//
// Callers pass only names that were checked to stay inside it.
type cache struct {
	root, folder string
}

func newCache(root string, name modelName) cache {
	return cache{root, "models--" + strings.ReplaceAll(name.repo, "/", "--")}
}

func (c cache) path(elements ...string) string {
	return filepath.Join(c.root, c.folder, filepath.Join(elements...))
}

func (c cache) blob(etag string) string { return c.path("blobs", etag) }

func (c cache) file(commit, name string) string { return c.path("snapshots", commit, name) }

func (c cache) readRef(revision string) (commit string, ok bool) {
	if commitPattern.MatchString(revision) {
		return revision, exists(c.file(revision, ""))
	}
	text, err := textfile.Read(c.path("refs", revision), maxRefBytes)
	commit = strings.TrimSpace(string(text))
	return commit, err == nil && commitPattern.MatchString(commit)
}

func (c cache) writeRef(revision, commit string) error {
	if current, _ := c.readRef(revision); current == commit {
		return nil
	}
	return writeFile(c.path("refs", revision), commit)
}

func (c cache) knownAbsent(commit, name string) bool {
	return exists(c.path(".no_exist", commit, name))
}

// markAbsent only saves a later request, so it may fail.
func (c cache) markAbsent(commit, name string) {
	_ = writeFile(c.path(".no_exist", commit, name), "")
}

// lock takes a blob's lock, calling waiting first if another process has it.
func (c cache) lock(ctx context.Context, etag string, waiting func()) (unlock func(), err error) {
	path := filepath.Join(c.root, ".locks", c.folder, etag+".lock")
	if err := makeParent(path); err != nil {
		return nil, err
	}
	lock := flock.New(path, flock.SetPermissions(0o664))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock the cache: %w", err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// link makes a blob appear in a snapshot.
func (c cache) link(commit, name, blob string) error {
	path := c.file(commit, name)
	if err := makeParent(path); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if os.Symlink(target, path) == nil || exists(path) {
		return nil
	}
	// Windows grants symbolic links only in developer mode, and some file systems have no links at all.
	if os.Link(blob, path) == nil {
		return nil
	}
	return os.Rename(blob, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func makeParent(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return fmt.Errorf("cannot write to the cache (HF_HOME moves it): %w", err)
	}
	return nil
}

func writeFile(path, text string) error {
	if err := makeParent(path); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(text))
}
