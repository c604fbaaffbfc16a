package bridge

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// An Error is an NSError.
type Error struct {
	Domain string
	Code   int
	// Description is the localized description, followed by those of the underlying errors.
	Description string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s (%s error %d)", e.Description, e.Domain, e.Code)
}

// maxErrorDepth bounds the walk through underlying errors.
const maxErrorDepth = 4

func (b *Bridge) goError(failure ID, from Method) error {
	if failure == 0 {
		return fmt.Errorf("%s %s failed and gave no reason", Methods[from].Class, Methods[from].Selector)
	}
	return &Error{
		Domain:      b.goString(b.send(failure, ErrorDomain)),
		Code:        int(b.word(failure, ErrorCode)),
		Description: b.describe(failure, maxErrorDepth),
	}
}

func (b *Bridge) describe(failure ID, depth int) string {
	text := b.goString(b.send(failure, ErrorDescription))
	if depth > 0 {
		for _, cause := range b.objects(b.send(failure, ErrorUnderlying)) {
			text += ": " + b.describe(cause, depth-1)
		}
	}
	return text
}

// string returns an autoreleased NSString. It never returns nil without an error, because
// Foundation raises an exception when it is given nil for a path or a key.
func (b *Bridge) string(text string) (ID, error) {
	if text != "" && utf8.ValidString(text) && !strings.Contains(text, "\x00") {
		if s := b.sys.String(text); s != 0 {
			return s, nil
		}
	}
	return 0, fmt.Errorf("%q cannot be passed to Core ML, which takes names in UTF-8", text)
}

func (b *Bridge) goString(s ID) string {
	address := b.word(s, StringUTF8)
	if address == 0 {
		return ""
	}
	return string(b.sys.Memory(address, int(b.word(s, StringLength, UTF8Encoding))))
}

// url returns an autoreleased file URL.
func (b *Bridge) url(path string) (ID, error) {
	s, err := b.string(path)
	if err != nil {
		return 0, err
	}
	return b.try(b.class(URLWithPath), URLWithPath, uintptr(s))
}

// objects returns the members of an NSArray, which keeps owning them.
func (b *Bridge) objects(list ID) []ID {
	members := make([]ID, b.word(list, ListCount))
	for i := range members {
		members[i] = b.send(list, ListObject, uintptr(i))
	}
	return members
}

// integers appends the values of an NSArray of NSNumbers to dst.
func (b *Bridge) integers(dst []int, list ID) []int {
	for i := range b.word(list, ListCount) {
		dst = append(dst, int(b.word(b.send(list, ListObject, i), NumberInteger)))
	}
	return dst
}

func (b *Bridge) newIntegers(values []int) ID {
	list := b.send(b.class(ListAdd), ObjectNew)
	for _, v := range values {
		b.send(list, ListAdd, b.word(b.class(NumberWithInteger), NumberWithInteger, uintptr(v)))
	}
	return list
}

func (b *Bridge) newDictionary(keys, values []ID) ID {
	dictionary := b.send(b.class(DictionarySet), ObjectNew)
	for i, key := range keys {
		b.send(dictionary, DictionarySet, uintptr(values[i]), uintptr(key))
	}
	return dictionary
}

func (b *Bridge) isKind(object ID, class string) bool {
	// A BOOL fills only the low byte of the result register.
	return b.word(object, ObjectIsKindOfClass, uintptr(b.sys.Class(class)))&0xff != 0
}

// CachesDir returns the user's Library/Caches, or the container's in a sandboxed app.
func (b *Bridge) CachesDir() (string, error) {
	defer b.Pool().Drain()
	manager := b.send(b.class(FileManagerDefault), FileManagerDefault)
	urls := b.objects(b.send(manager, FileManagerURLs, CachesDirectory, UserDomain))
	if len(urls) == 0 {
		return "", errors.New("macOS reports no Caches folder for this user")
	}
	return b.goString(b.send(urls[0], URLPath)), nil
}
