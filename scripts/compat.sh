#!/usr/bin/env bash
# Installs one of the suites or programs that `make compat` runs into target/compat/NAME, unless it
# is up to date. Each test asks for its own. Nothing outside target/ changes, so it needs no root.
. "$(dirname "$0")/env.sh"

name=$1
top=$PWD/target/compat
home=$top/$name
mkdir -p "$top"

# apt-get with the system's archives and their source packages, and with lists of its own.
apt_get() (
    state=$top/apt
    exec 8>"$state.lock"
    flock 8
    apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$state/sources"
        -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state/cache" -o Debug::NoLocking=true
        -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none
        -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
    if [[ -z $(find "$state/updated" -mmin -60 2>/dev/null) ]]; then
        rm -rf "$state/sources"
        mkdir -p "$state"/{sources,lists/partial,cache/archives/partial}
        for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
            [[ -f $file ]] || continue
            sed -E 's/^Types:.*/Types: deb deb-src/; /^deb-src /d; s/^deb (.*)/&\ndeb-src \1/' "$file" >"$state/sources/${file##*/}"
        done
        "${apt[@]}" update
        touch "$state/updated"
    fi
    "${apt[@]}" "$@"
)

# Unpacks Debian packages here, with those that they need and the system lacks.
unpack_debs() {
    local package
    mkdir -p debs/partial
    apt_get install --yes --download-only --reinstall --no-install-recommends -o Dir::Cache::Archives="$PWD/debs" "$@"
    for package in debs/*.deb; do
        dpkg-deb --extract "$package" .
    done
    rm -r debs
}

# Without the packages' own scripts, since Prisma's would download its native engines.
npm_install() {
    npm install --prefix . --loglevel=error --ignore-scripts --no-audit --no-fund --no-update-notifier "$@"
}

pip_install() {
    python3 -m venv .
    bin/pip install --quiet --disable-pip-version-check "$@"
}

install_typeorm() { npm_install typeorm@1.1.4 pg@8.23.1; }
install_mikroorm() { npm_install @mikro-orm/{core,postgresql,entity-generator}@6.6.16; }
install_drizzle() { npm_install drizzle-orm@0.45.4 drizzle-kit@0.31.11 pg@8.23.1; }
# Prisma 7 migrates only with a native engine.
install_prisma() { npm_install {prisma,@prisma/client,@prisma/adapter-pg}@6.19.3 pg@8.23.1; }
install_biome() { npm_install @biomejs/biome@2.6.12; }
install_synapse() { pip_install matrix-synapse==1.163.2 psycopg2-binary==2.9.13; }
install_gitea() { micromamba create --yes --quiet --no-deps --prefix "$PWD/conda" --channel conda-forge gitea=1.25.5; }
install_check_postgres() { unpack_debs 'check-postgres=2.25.0-*'; }

# Debian's Ruby and Redmine expect to be in /usr and /etc. `run` starts a Ruby program from here.
install_redmine() {
    local multiarch
    multiarch=$(cc -print-multiarch)
    unpack_debs 'redmine=5.0.4-*' 'redmine-pgsql=5.0.4-*' ruby3.1 libruby3.1
    rm usr/share/redmine/{Gemfile.lock,instances,config/database.yml}
    echo "gem 'pg'" >usr/share/redmine/Gemfile.local
    cat >run <<RUN
#!/bin/sh
cd '$PWD/usr' || exit
export LD_LIBRARY_PATH=\$PWD/lib/$multiarch
export RUBYLIB=\$PWD/lib/ruby/vendor_ruby:\$PWD/lib/$multiarch/ruby/vendor_ruby/3.1.0:\$PWD/lib/ruby/3.1.0:\$PWD/lib/$multiarch/ruby/3.1.0
export GEM_PATH=\$PWD/share/rubygems-integration/all:\$PWD/share/rubygems-integration/3.1.0:\$PWD/lib/$multiarch/rubygems-integration/3.1.0:\$PWD/lib/ruby/gems/3.1.0
cd "\$OLDPWD" && exec '$PWD/usr/bin/ruby3.1' "\$@"
RUN
    chmod +x run
}

# Only the source distribution has the tests.
install_django() {
    pip_install django==5.2.20 'psycopg[pool]==3.3.11'
    bin/pip download --quiet --disable-pip-version-check --no-deps --no-binary django django==5.2.20
    tar -xf django-*.tar.gz --strip-components=1 --wildcards --no-wildcards-match-slash '*/tests'
}

# The suite of the very release that is installed.
install_regress() {
    local library
    apt_get source --download-only --tar-only "postgresql-$major=$(dpkg-query -W -f '${source:Version}' "postgresql-$major")"
    tar -xf ./*.orig.tar.* --strip-components=4 --wildcards '*/src/test/regress'
    rm ./*.tar.*
    cc -shared -fPIC -D_GNU_SOURCE -I "$("$pg_config" --includedir-server)" -o regress.so regress.c
    for library in autoinc refint; do
        cp "$("$pg_config" --pkglibdir)/$library.so" .
    done
}

exec 9>"$home.lock"
flock 9
recipe=$(declare -f "install_$name" && "$pg_config" --version) || fail "There is nothing named $name to install."
if [[ $recipe != "$(cat "$home/recipe" 2>/dev/null)" ]]; then
    rm -rf "$home"
    mkdir "$home"
    cd "$home"
    "install_$name"
    echo "$recipe" >recipe
fi
