package bridgetest

import (
	"path/filepath"

	"github.com/anesplit/anesplit/internal/bridge"
)

type (
	dictionary map[string]bridge.ID
	fileURL    string
)

// foundation answers the messages of NSObject and Foundation.
func (m *Mac) foundation(to bridge.ID, method bridge.Method, args bridge.Args) (result uintptr, known bool) {
	arg := args.Words[0]
	switch method {
	case bridge.ObjectAlloc, bridge.ObjectNew:
		return uintptr(m.create(valueOf[string](m, to), dictionary{})), true
	case bridge.ObjectRetain:
		return uintptr(m.retain(to)), true
	case bridge.ObjectRelease:
		m.release(to)
		return 0, true
	case bridge.ObjectIsKindOfClass:
		if m.object(to).class == valueOf[string](m, arg) {
			return highBits | 1, true
		}
		return highBits, true
	case bridge.StringUTF8:
		return uintptr(to), true
	case bridge.StringLength:
		return uintptr(len(valueOf[string](m, to))), true
	case bridge.NumberWithInteger:
		return uintptr(m.autorelease(m.number(int(arg)))), true
	case bridge.URLWithPath:
		return uintptr(m.autorelease(m.url(valueOf[string](m, arg)))), true
	case bridge.FileManagerDefault:
		return uintptr(m.constant("default manager", "NSFileManager", nil)), true
	case bridge.FileManagerURLs:
		return uintptr(m.temporary("NSArray", nil, m.url(filepath.Join(m.tempDir, "Caches")))), true
	default:
		return m.collection(to, method, args)
	}
}

func (m *Mac) collection(to bridge.ID, method bridge.Method, args bridge.Args) (result uintptr, known bool) {
	o, arg := m.object(to), args.Words[0]
	switch method {
	case bridge.ListCount:
		return uintptr(len(o.owns)), true
	case bridge.ListObject:
		return uintptr(o.owns[arg]), true
	case bridge.ListAdd:
		o.owns = append(o.owns, m.retain(bridge.ID(arg)))
		return 0, true
	case bridge.DictionaryKeys:
		var keys []bridge.ID
		for key := range valueOf[dictionary](m, to) { // in no fixed order, as on a Mac
			keys = append(keys, m.create("NSString", key))
		}
		return uintptr(m.temporary("NSArray", nil, keys...)), true
	case bridge.DictionaryObject, bridge.ProviderValue:
		return uintptr(valueOf[dictionary](m, to)[valueOf[string](m, arg)]), true
	case bridge.DictionarySet:
		m.put(to, valueOf[string](m, args.Words[1]), m.retain(bridge.ID(arg)))
		return 0, true
	default:
		return 0, false
	}
}

// put stores value, whose ownership the dictionary takes over.
func (m *Mac) put(id bridge.ID, key string, value bridge.ID) {
	valueOf[dictionary](m, id)[key] = value
	m.object(id).owns = append(m.object(id).owns, value)
}

// copyEntries makes the dictionary-like object to hold what from holds.
func (m *Mac) copyEntries(to, from bridge.ID) {
	for key, value := range valueOf[dictionary](m, from) {
		m.put(to, key, m.retain(value))
	}
}

func (m *Mac) number(v int) bridge.ID {
	return m.setWord(m.create("NSNumber", v), bridge.NumberInteger, uintptr(v))
}

func (m *Mac) numbers(values []int) bridge.ID {
	var members []bridge.ID
	for _, v := range values {
		members = append(members, m.number(v))
	}
	return m.create("NSArray", nil, members...)
}

func (m *Mac) integers(list uintptr) []int {
	var values []int
	for _, member := range m.object(bridge.ID(list)).owns {
		values = append(values, valueOf[int](m, member))
	}
	return values
}

func (m *Mac) url(path string) bridge.ID {
	return m.set(m.create("NSURL", fileURL(path)), bridge.URLPath, m.create("NSString", path))
}

// nsError returns an autoreleased error that, like Core ML's, keeps the detail in its cause.
func (m *Mac) nsError(f failure) bridge.ID {
	build := func(text string, causes ...bridge.ID) bridge.ID {
		e := m.holder(bridge.ErrorDescription, m.create("NSString", text))
		m.set(e, bridge.ErrorDomain, m.create("NSString", "com.apple.CoreML"))
		m.set(e, bridge.ErrorUnderlying, m.create("NSArray", nil, causes...))
		return m.setWord(e, bridge.ErrorCode, uintptr(f.code))
	}
	return m.autorelease(build("The operation failed", build(f.text)))
}
