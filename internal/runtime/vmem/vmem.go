// Package vmem makes memory mappings and advises the system on them. Advice
// changes no contents, so a refusal of it is not an error.
package vmem

import "github.com/edsrzf/mmap-go"

// Zeros maps anonymous memory, which the system backs as it is touched.
func Zeros(size int) (mmap.MMap, error) {
	data, err := mmap.MapRegion(nil, size, mmap.COPY, mmap.ANON, 0)
	if err == nil {
		PreferHugePages(data)
	}
	return data, err
}
