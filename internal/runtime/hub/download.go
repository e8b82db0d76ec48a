package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"
)

// A download gives up after this many attempts in a row that got no further.
const maxIdleAttempts = 4

// retryPause is a variable so that tests need not wait.
var retryPause = 500 * time.Millisecond

var errCorrupt = errors.New("the download does not match the hub's size and checksum; try again")

// download writes a blob, resuming what an earlier run left. The caller holds the blob's lock.
func (c *client) download(ctx context.Context, remote remoteFile, blob string) error {
	if err := makeParent(blob); err != nil {
		return err
	}
	partial := blob + ".incomplete"
	resumed := exists(partial)
	err := c.complete(ctx, remote, partial)
	if errors.Is(err, errCorrupt) && resumed { // The fault may lie in the old part, which is now gone.
		err = c.complete(ctx, remote, partial)
	}
	if err != nil {
		return err
	}
	return os.Rename(partial, blob)
}

// complete fills and verifies a partial file. It keeps an unfinished one and removes a wrong one.
func (c *client) complete(ctx context.Context, remote remoteFile, path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err = c.transferWithRetries(ctx, remote, file); err == nil {
		err = verify(file, remote)
	}
	err = errors.Join(err, file.Sync(), file.Close())
	if errors.Is(err, errCorrupt) {
		_ = os.Remove(path)
	}
	return err
}

func (c *client) transferWithRetries(ctx context.Context, remote remoteFile, file *os.File) error {
	bar := newBar(c.progress, remote)
	defer bar.close()

	var furthest int64
	var failure error
	for idle := 0; ; idle++ {
		offset, err := file.Seek(0, io.SeekEnd)
		if err != nil || remote.size >= 0 && offset >= remote.size {
			return err
		}
		if offset > furthest {
			furthest, idle = offset, 0
		}
		if idle == maxIdleAttempts {
			return fmt.Errorf("the download stopped (run again to resume it): %w", failure)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Duration(idle) * retryPause):
		}
		if failure = c.transfer(ctx, remote, file, offset, bar); !worthRetrying(failure) {
			return failure
		}
	}
}

func worthRetrying(err error) bool {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status.temporary()
	}
	_, diskFailed := errors.AsType[*fs.PathError](err)
	return err != nil && !diskFailed && !errors.Is(err, errCorrupt)
}

// transfer makes one request for the rest of a file.
func (c *client) transfer(ctx context.Context, remote remoteFile, file *os.File, offset int64, bar *bar) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.stallTimeout, func() {
		cancel(fmt.Errorf("no data for %v (HF_HUB_DOWNLOAD_TIMEOUT)", c.stallTimeout))
	})
	defer stall.Stop()

	response, err := c.send(ctx, http.MethodGet, remote.url, offset)
	if status, ok := errors.AsType[*statusError](err); ok && status.status == http.StatusRequestedRangeNotSatisfiable {
		return errCorrupt
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusPartialContent { // The server ignores ranges and starts over.
		offset = 0
		if err := file.Truncate(0); err != nil {
			return err
		}
	} else if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)) {
		return errCorrupt
	}
	var body io.Reader = response.Body
	if remote.size >= 0 {
		body = io.LimitReader(body, remote.size-offset+1) // One byte too many is enough to fail verify.
	}
	_, err = io.Copy(writerFunc(func(data []byte) (int, error) {
		n, err := file.WriteAt(data, offset)
		offset += int64(n)
		bar.set(offset)
		stall.Reset(c.stallTimeout)
		return n, err
	}), body)
	if err == nil && offset < remote.size {
		return io.ErrUnexpectedEOF
	}
	return err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// verify checks a file against its ETag: the SHA-256 of a large file, or Git's hash of a small one.
// A mirror's own kind of ETag leaves only the size to check.
func verify(file *os.File, remote remoteFile) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if remote.size >= 0 && size != remote.size {
		return errCorrupt
	}
	var digest hash.Hash
	switch len(remote.etag) {
	case 2 * sha256.Size:
		digest = sha256.New()
	case 2 * sha1.Size:
		digest = sha1.New()
		_, _ = fmt.Fprintf(digest, "blob %d\x00", size)
	default:
		return nil
	}
	if _, err := io.Copy(digest, io.NewSectionReader(file, 0, size)); err != nil {
		return err
	}
	if !strings.EqualFold(hex.EncodeToString(digest.Sum(nil)), remote.etag) {
		return errCorrupt
	}
	return nil
}
