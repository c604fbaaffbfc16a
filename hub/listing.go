package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	maxListingBytes = 32 << 20
	maxFileBytes    = 1 << 40
)

// file is one file of a commit.
type file struct {
	name string
	size int64
	hash string // SHA-256 of a large file, git's SHA-1 of a small one; it names the blob
	data []byte // the checked content of a small file, once read
}

func (f *file) described() bool {
	return fileHash.MatchString(f.hash) && f.size >= 0 && f.size <= maxFileBytes
}

// list makes one attempt to learn the revision's commit and files.
func (r *repo) list(ctx context.Context) error {
	path := "/api/models/" + r.id.Repo + "/revision/" + url.PathEscape(r.id.revision()) + "?blobs=true"
	return r.request(ctx, http.MethodGet, path, "", func(resp *http.Response) error {
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxListingBytes))
		if err != nil {
			return err
		}
		var ok bool
		if r.commit, r.listed, ok = parseListing(body); !ok {
			return fmt.Errorf("%w: the answer of %s does not describe a model; check HF_ENDPOINT and any proxy", errUnreachable, r.endpoint.Host)
		}
		if commitHash.MatchString(r.id.Revision) && r.commit != r.id.Revision {
			return fmt.Errorf("%s answered with another commit, %s; check HF_ENDPOINT", r.endpoint.Host, r.commit)
		}
		return nil
	})
}

// parseListing drops the files whose names would lead out of a snapshot's folder.
func parseListing(body []byte) (commit string, files map[string]*file, ok bool) {
	var model struct {
		Commit   string `json:"sha"`
		Siblings []struct {
			Name   string `json:"rfilename"`
			Size   *int64 `json:"size"`
			BlobID string `json:"blobId"`
			LFS    *struct {
				SHA256 string `json:"sha256"`
			} `json:"lfs"`
		} `json:"siblings"`
	}
	if json.Unmarshal(body, &model) != nil || !commitHash.MatchString(model.Commit) {
		return "", nil, false
	}
	files = map[string]*file{}
	for _, s := range model.Siblings {
		f := &file{name: s.Name, size: -1, hash: s.BlobID}
		if s.Size != nil {
			f.size = *s.Size
		}
		if s.LFS != nil {
			f.hash = s.LFS.SHA256
		}
		if staysInside(f.name) {
			files[f.name] = f
		}
	}
	return model.Commit, files, true
}

// describe asks for the size and hash of f if the listing left them out, as mirrors do.
func (r *repo) describe(ctx context.Context, f *file) error {
	if f.described() {
		return nil
	}
	err := r.retry(ctx, func() (bool, error) {
		return false, r.request(ctx, http.MethodHead, r.filePath(f), "", func(resp *http.Response) (err error) {
			tag := resp.Header.Get("ETag")
			for hop := resp; hop != nil; hop = hop.Request.Response {
				tag = cmp.Or(hop.Header.Get("X-Linked-Etag"), tag)
			}
			f.hash = strings.Trim(strings.TrimPrefix(tag, "W/"), `"`)
			if f.size, err = strconv.ParseInt(resp.Header.Get("X-Linked-Size"), 10, 64); err != nil {
				f.size = resp.ContentLength
			}
			return nil
		})
	})
	if err == nil && !f.described() {
		return fmt.Errorf("%s gives no usable size and hash (%d bytes, %.80q), so a download could not be checked; try another HF_ENDPOINT", r.endpoint.Host, f.size, f.hash)
	}
	return err
}

// filePath addresses f by commit, so that a push during a download cannot mix two revisions.
func (r *repo) filePath(f *file) string {
	return (&url.URL{Path: "/" + r.id.Repo + "/resolve/" + r.commit + "/" + f.name}).EscapedPath()
}
